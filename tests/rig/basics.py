import itertools
import os
import random
import shutil
import socket
import subprocess
import time

import pytest

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
_ports = itertools.count(random.SystemRandom().randrange(12_000, 28_000))


def free_port():
    for port in _ports:
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no free port")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_for(condition, seconds=60, every=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value


def need(found, package):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Debian's {package}")
    return found


def tool(name, package="dcmtk"):
    """From the system: pynetdicom puts programs with DCMTK's names in the virtual environment."""
    return need(shutil.which(name, path="/usr/local/bin:/usr/bin:/usr/sbin:/bin:/opt/homebrew/bin"), package)


def run(*command, check=True, **options):
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 600} | options
    done = subprocess.run([str(part) for part in command], check=False, **options)
    assert not check or done.returncode == 0, f"{command}: {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def certificate(folder, name):
    """Self-signed for loopback, so it is also its own authority."""
    files = {"certificate": str(folder / f"{name}.pem"), "key": str(folder / f"{name}.key")}
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    names = ("-subj", f"/CN={name}", "-out", files["certificate"], "-keyout", files["key"])
    run(tool("openssl", "openssl"), *request, *names)
    return files
