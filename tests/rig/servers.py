"""Orthanc and PostgreSQL, started on loopback."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import requests

from tests.rig.basics import LOOPBACK, free_port, need, run, tool, wait_for
from tests.rig.photographs import encoded, read

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


class Orthanc:
    def __init__(self, folder, **configuration):
        self.port, self.http_port, self.folder, self.process = free_port(), free_port(), folder, None
        self.url, self.http = f"http://{LOOPBACK}:{self.http_port}", requests.Session()
        self.http.trust_env = False
        folder.mkdir(parents=True, exist_ok=True)
        self.configuration = {
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "Plugins": [str(need(DICOMWEB.exists() and DICOMWEB, "orthanc-dicomweb"))],
        } | configuration

    def destination(self, **more):
        return {"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": self.port} | more

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(requests.ConnectionError):
            return self.call("GET", "/system")

    def start(self):
        (file := self.folder / "orthanc.json").write_text(json.dumps(self.configuration))
        environment = on_loopback(self.folder) | {"TCP_NODELAY": "1"}
        command = [tool("Orthanc", "orthanc"), f"--logfile={self.folder / 'log'}", file]
        self.process = subprocess.Popen(command, env=environment)
        wait_for(self._answers)
        return self

    def stop(self):
        self.http.close()
        self.process.kill()
        self.process.wait()

    def call(self, method, path, **options):
        response = self.http.request(method, self.url + path, timeout=120, **options)
        response.raise_for_status()
        return response

    def knows(self, title, port):
        self.call("PUT", f"/modalities/{title}", json={"AET": title, "Host": LOOPBACK, "Port": port})

    def put(self, dataset):
        return self.call("POST", "/instances", data=encoded(dataset)).json()["ID"]

    def count(self):
        return self.call("GET", "/statistics").json()["CountInstances"]

    def objects(self, **query):
        found = self.call("POST", "/tools/find", json={"Level": "Instance", "Query": query}).json()
        return [read(self.call("GET", f"/instances/{name}/file").content) for name in found]


def on_loopback(folder):
    """An environment for Orthanc and DCMTK, which have no setting for the address that they listen on."""
    source, library = Path(__file__).with_name("loopback.c"), folder / "loopback.so"
    run(tool("cc", "gcc"), "-shared", "-fPIC", "-o", library, source)
    return os.environ | {"LD_PRELOAD": str(library)}


class Postgres:
    def __init__(self):
        self.bin = need(max(Path("/usr/lib/postgresql").glob("*/bin"), default=None), "postgresql")
        self.port, self.folder, self.names = free_port(), Path(tempfile.mkdtemp()), itertools.count()
        self.user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")

    def _run(self, program, *arguments):
        run(self.bin / program, "-D", self.folder / "data", *arguments, user=self.user, cwd=self.folder)

    def start(self):
        options = f"-p {self.port} -h {LOOPBACK} -k {self.folder}"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self.folder / "log")
        return self

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def stop(self):
        self.crash()
        shutil.rmtree(self.folder)

    def new_database(self):
        server, name = f"postgresql://postgres@{LOOPBACK}:{self.port}", f"test{next(self.names)}"
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"
