"""An HL7 receiver and a FHIR server that are not ours."""

import shutil
import subprocess
from pathlib import Path

import requests

from tests.rig.basics import LOOPBACK, need, run

PACKAGES = [
    "@medplum/core@5.2.13",
    "@medplum/definitions@5.2.13",
    "@medplum/fhir-router@5.2.13",
    "@medplum/hl7@5.0.10",
]


class Medplum:
    def __init__(self, folder):
        npm = need(shutil.which("npm"), "npm")
        run(npm, "install", "--prefix", folder, "--ignore-scripts", "--no-audit", *PACKAGES)
        script = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
        self.process = subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.mllp_port, port = map(int, self.process.stdout.readline().split())
        self.url, self.session = f"http://{LOOPBACK}:{port}", requests.Session()
        self.session.trust_env = False

    def close(self):
        self.session.close()
        self.process.communicate(timeout=30)

    def ask(self, path, body=None):
        return self.session.request("POST" if body else "GET", f"{self.url}/{path}", json=body).json()

    def hl7(self, **keys):
        return {"name": "ehr", "protocol": "hl7", "host": LOOPBACK, "port": self.mllp_port} | keys

    def fhir(self, **keys):
        return {"name": "fhir", "protocol": "fhir", "url": f"{self.url}/fhir"} | keys

    def behave(self, mode):
        """Be "up", "busy", or "mute": keep what comes, and hang up without an answer."""
        self.ask(f"mode/{mode}")

    def messages(self):
        return self.ask("messages")

    def resources(self, search):
        return [entry["resource"] for entry in self.ask(f"fhir/{search}").get("entry", ())]
