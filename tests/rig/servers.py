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

from tests.rig.basics import LOOPBACK, free_port, is_listening, need, run, tool, wait_for
from tests.rig.photographs import encoded, read

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
SERVER_USER = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.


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
    def __init__(self, environment=None, *, empty=False, options=""):
        self.options = options
        self.bin = need(max(Path("/usr/lib/postgresql").glob("*/bin"), default=None), "postgresql")
        self.port, self.folder, self.names = free_port(), _servers_folder(), itertools.count()
        self.url, self.environment = f"postgresql://postgres@{LOOPBACK}:{self.port}", environment or {}
        if not empty:
            self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")

    def _run(self, program, *arguments, **options):
        options |= {"user": SERVER_USER, "cwd": self.folder, "env": os.environ | self.environment}
        run(self.bin / program, "-D", self.folder / "data", *arguments, **options)

    def start(self):
        options = f"-p {self.port} -h {LOOPBACK} -k {self.folder} {self.options}"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self.folder / "log")
        return self

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate", check=False)

    def stop(self):
        self.crash()
        shutil.rmtree(self.folder)

    def sql(self, *statements):
        """As the superuser. The last statement's rows, if it has any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        self.sql(f"CREATE DATABASE {(name := f'test{next(self.names)}')}")
        return f"{self.url}/{name}"

    def follow(self, primary):
        """Start afresh as its synchronous standby."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        self._run("pg_basebackup", "-d", primary.url, "-R", "--checkpoint=fast", "--no-sync")
        self.start()
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        wait_for(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def promote(self):
        self._run("pg_ctl", "promote", "-w")
        self.sql("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")


class Replicated:
    """A primary and its standby, which can change places."""

    def __init__(self, environment=None):
        self.primary, self.standby = Postgres(environment), Postgres(environment, empty=True)

    def start(self):
        self.standby.follow(self.primary.start())
        return self

    def stop(self):
        self.standby.stop()
        self.primary.stop()

    def new_database(self):
        name = self.primary.new_database().rpartition("/")[2]
        hosts = "&".join(f"host={LOOPBACK}:{server.port}" for server in (self.primary, self.standby))
        return f"postgresql://postgres@/{name}?{hosts}"

    def fail_over(self, meanwhile):
        self.primary.crash()
        meanwhile()
        self.primary, self.standby = self.standby, self.primary
        self.primary.promote()
        self.standby.follow(self.primary)


class PgBouncer:
    """In transaction mode, with so few servers that clients keep changing theirs."""

    def __init__(self, postgres):
        self.program, self.port, self.folder = tool("pgbouncer", "pgbouncer"), free_port(), _servers_folder()
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\nlogfile = log\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

    def start(self):
        command = [self.program, "--quiet", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, user=SERVER_USER, cwd=self.folder)
        wait_for(lambda: is_listening(self.port))
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def before(self, url):
        return f"postgresql://postgres@{LOOPBACK}:{self.port}/{url.rpartition('/')[2]}"


def _servers_folder():
    folder = Path(tempfile.mkdtemp())
    if SERVER_USER:
        shutil.chown(folder, SERVER_USER)
    return folder
