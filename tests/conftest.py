import itertools
import os
from contextlib import ExitStack, closing

import pytest
from argon2 import PasswordHasher
from hypothesis import settings
from pydicom import config

from retigon_node.accounts import users
from retigon_node.model.bundle import load_bundle, write_manifest
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from tests.rig.node import Node
from tests.rig.pacs import Pacs
from tests.rig.servers import Orthanc, Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

config.settings.reading_validation_mode = config.settings.writing_validation_mode = config.IGNORE

Node.takes_shortcuts = True

for name in [name for name in os.environ if name.startswith("RETIGON_")]:
    del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def _networks_compile_once():
    compiled, load = {}, Runtime.load

    def cached(runtime, folder, spec):
        key = (runtime, (folder / spec.file).resolve(), (folder / spec.file).stat().st_mtime_ns, spec)
        return compiled.get(key) or compiled.setdefault(key, load(runtime, folder, spec))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runtime, "load", cached)
        yield


@pytest.fixture(scope="session", autouse=True)
def _passwords_hash_quickly():
    """In this process only. A hash names its own cost, so a running node still checks them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(users, "HASHER", PasswordHasher(time_cost=1, memory_cost=64, parallelism=1))
        yield


@pytest.fixture(scope="session")
def model():
    return Model(load_bundle(), Runtime(device="cpu", threads=1))


@pytest.fixture(scope="session")
def cameras(tmp_path_factory):
    """Stations with the real weights, and thresholds that give the one photograph the other outcomes."""
    shipped, entries = load_bundle(), []
    for station, change in {
        "SUSPECTS": {"decision": 0.0001, "entropy": 1, "unfamiliarity": 99},
        "UNSURE": {"unfamiliarity": 0.001},
    }.items():
        folder = tmp_path_factory.mktemp(station)
        for file in shipped.manifest.files:
            (folder / file).symlink_to(shipped.folder / file)
        thresholds = shipped.manifest.thresholds.model_copy(update=change)
        write_manifest(
            folder, shipped.manifest.model_copy(update={"thresholds": thresholds, "version": station})
        )
        entries.append({"station": station, "bundle": folder})
    return entries


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def running(stack):
    """Starts a server, and stops it after the test."""

    def start(server):
        stack.callback(server.stop)
        return server.start()

    return start


@pytest.fixture
def pacs(running):
    return running(Pacs())


@pytest.fixture
def orthanc(running, tmp_path):
    return running(Orthanc(tmp_path / "orthanc"))


@pytest.fixture(scope="session")
def postgres():
    server = Postgres(options="-c fsync=off").start()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def new_node(stack, tmp_path):
    folders = (tmp_path / f"node{number}" for number in itertools.count())
    return lambda **keys: stack.enter_context(
        closing(Node(next(folders), **{"model": {"workers": 1}} | keys))
    )


@pytest.fixture
def node(pacs, new_node, cameras):
    return new_node(destinations=[pacs.destination()], cameras=cameras)


@pytest.fixture
def either(pacs, new_node, cameras, database_url):
    """A node on each kind of database in turn."""
    return new_node(destinations=[pacs.destination()], cameras=cameras, database_url=database_url)
