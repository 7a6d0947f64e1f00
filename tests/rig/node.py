"""A node's configuration and store, which can run as `retigon serve` or be stepped in this process."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from functools import cache, cached_property
from pathlib import Path

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families
from pynetdicom import AE, build_context
from sqlalchemy import text

from retigon_node.accounts.users import add_user
from retigon_node.daemon.child import listener_services
from retigon_node.delivery.courier import Courier
from retigon_node.dicom.build import new_uid
from retigon_node.dicom.network import HARDEN
from retigon_node.intake.accept import Origin, accept
from retigon_node.intake.listener import Listener
from retigon_node.model.runtime import Runtime
from retigon_node.operations.status import node_status
from retigon_node.records import Decision
from retigon_node.services import review
from retigon_node.services.acting import Acting
from retigon_node.settings import Settings
from retigon_node.settings.load import load_settings
from retigon_node.store import facts, reviews
from retigon_node.store.database import open_store
from retigon_node.worker.loop import Worker
from tests.rig import forked
from tests.rig.basics import LOOPBACK, free_port, run, wait_for
from tests.rig.photographs import encoded

RETIGON = Path(sys.executable).with_name("retigon")
PASSWORD = "a long enough password"


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def associate(port, contexts, *, title="CAMERA", called="RETIGON", **options):
    return AE(title).associate(LOOPBACK, port, contexts, called, evt_handlers=[HARDEN], **options)


def store(port, *datasets, **options):
    """C-STORE on one association; each status, or None where there was no answer."""
    pairs = {(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in datasets}
    association, statuses = associate(port, [build_context(*pair) for pair in pairs], **options), []
    with suppress(RuntimeError):
        for dataset in datasets:
            statuses.append(association.send_c_store(dataset).get("Status"))
    association.release()
    return statuses + [None] * (len(datasets) - len(statuses))


@cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        open_store(Settings(data_dir=Path(folder)), create=True).close()
        return Path(folder, "retigon.db").read_bytes()


class Node:
    takes_shortcuts = False
    """Whether commands are forked and the database is copied. Not in benchmarks, which time those."""

    def __init__(self, folder, **keys):
        folder.mkdir(parents=True, exist_ok=True)
        self.config, self.port, self.web_port = folder / "retigon.toml", free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self.web_port}"
        self.process, self.lines, self.environment, self.stack = None, [], {}, ExitStack()
        self.keys = {
            "data_dir": "data",
            "reserve_mb": 0,
            "listener": {"port": self.port},
            "web": {"port": self.web_port},
            "senders": [
                {"ae_title": "CAMERA", "host": LOOPBACK},
                {"ae_title": "VIEWER", "host": LOOPBACK, "worklist": True},
            ],
        }
        self.configure(**keys)

    def configure(self, **keys):
        for key, value in keys.items():
            self.keys[key] = self.keys.get(key, {}) | value if isinstance(value, dict) else value
        self.config.write_text("".join(f"{k} = {_toml(v)}\n" for k, v in self.keys.items() if v is not None))
        self.settings = load_settings(self.config)
        for stale in ("worker", "couriers"):
            vars(self).pop(stale, None)

    def close(self):
        self.kill()
        self.stack.close()

    # As a user runs it.

    def cli(self, *arguments, code=0, **options):
        if self.takes_shortcuts and not options and not self.environment and "serve" not in arguments:
            done = forked.retigon("--config", self.config, *arguments)
        else:
            options = {"env": os.environ | self.environment} | options
            done = run(RETIGON, "--config", self.config, *arguments, check=False, **options)
        assert code in (None, done.returncode), f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, code=None):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def prelude(self, code):
        """Code that the node and the commands run first, from now on."""
        (self.config.parent / "sitecustomize.py").write_text(code)
        paths = filter(None, (str(self.config.parent), os.environ.get("PYTHONPATH")))
        self.environment["PYTHONPATH"] = os.pathsep.join(paths)
        return self

    def get(self, path):
        return requests.get(self.url + path, timeout=30)

    def metrics(self):
        """Each value, by the gauge's name and its labels' values."""
        (response := self.get("/metrics")).raise_for_status()
        samples = (one for family in text_string_to_metric_families(response.text) for one in family.samples)
        return {(one.name, *one.labels.values()): one.value for one in samples}

    def start(self, *roles, wait=True, **environment):
        command = [RETIGON, "serve", "--config", self.config, *(f"--role={role}" for role in roles)]
        environment = os.environ | self.environment | environment
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
        )
        ready = threading.Event()

        def collect(pipe):
            with pipe:
                for line in pipe:
                    self.lines.append(line)
                    if "] ready " in line or '"event": "ready"' in line:
                        ready.set()

        self.reader = threading.Thread(target=collect, args=[self.process.stderr])
        self.reader.start()
        if wait:
            wait_for(lambda: ready.is_set() or self.process.poll() is not None, 180, 0.01)
            assert ready.is_set(), self.log[-3000:]
        return self

    @property
    def log(self):
        return "".join(self.lines)

    def children(self, role=None):
        """Of a role, or "keeper"; by default all."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if role in (None, child.name()):
                    found.append(child)
        return found

    def stop(self):
        self.process.terminate()
        code = self.process.wait(60)
        self.reader.join()
        self.process = None
        return code

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.stop()

    def send(self, *datasets, **options):
        return store(self.port, *datasets, **options)

    # Step by step, in this process.

    @cached_property
    def store(self):
        folder = self.settings.data_dir
        if is_copy := self.takes_shortcuts and not (
            self.settings.database_url or self.process or folder.exists()
        ):
            folder.mkdir(0o700, parents=True)
            (folder / "retigon.db").touch(0o600)
            (folder / "retigon.db").write_bytes(_empty_database())
        store = self.stack.enter_context(closing(open_store(self.settings, create=True)))
        if is_copy:
            own = {"uid": new_uid(), "secret": secrets.token_hex(32)}
            with store.write() as db:
                db.execute(text("UPDATE node SET device_uid = :uid, secret = :secret"), own)
        return store

    @cached_property
    def worker(self):
        return Worker(self.store, self.settings, "worker", Runtime(device="cpu", threads=1))

    @cached_property
    def couriers(self):
        couriers = [Courier(self.store, self.settings, to, "courier") for to in self.settings.destinations]
        for courier in couriers:
            self.stack.callback(courier.transport.close)
        return couriers

    def listen(self):
        services = listener_services(self.store, self.settings)
        self.stack.enter_context(closing(Listener(self.store, self.settings, services)))
        return self

    def receive(self, *datasets, **origin):
        return [accept(self.store, self.settings, encoded(one), Origin("test", **origin)) for one in datasets]

    def work(self, *datasets, **origin):
        """Receive these, then grade whatever waits."""
        self.receive(*datasets, **origin)
        while self.worker.step():
            pass

    def deliver(self):
        """Try everything that waits, without regard to retry delays."""
        self.sql("UPDATE deliveries SET not_before = 0")
        for courier in self.couriers:
            while courier.send_due():
                pass

    def sql(self, statement, **values):
        with self.store.write() as db:
            result = db.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def case(self, number):
        """What stands for it; its facts are in `.case`."""
        with self.store.read() as db:
            return facts.standing_of_case(db, number)[1]

    def acting(self, actor="test"):
        return Acting(self.store, self.settings, actor)

    def referrals(self):
        with self.store.read() as db:
            return [entry.case_id for entry in reviews.referral_list(db, limit=1000)]

    def settle(self):
        """Build and deliver everything, without regard to quiet times."""
        for _ in range(2):
            self.sql("UPDATE changes SET not_before = 0")
            self.work()
        self.deliver()

    def worklist(self):
        with self.store.read() as db:
            return [(item.case_id, item.reason) for item in reviews.worklist(db, limit=None)]

    def status(self):
        return node_status(self.store, self.settings)

    def add_user(self, name, *, reviewer=True, administrator=False):
        roles = {"reviewer": reviewer, "administrator": administrator}
        add_user(self.store, "test", name, f"{name.title()}, Test", PASSWORD, **roles)

    def sign(self, number, verdict, actor="reviewer", comment="", **more):
        with self.store.read() as db:
            seen = review.eye_review(db, number).seen
        decision = Decision(verdict=verdict, signer=f"{actor}^Test", comment=comment, **more)
        review.sign(self.acting(actor), number, seen, decision)
