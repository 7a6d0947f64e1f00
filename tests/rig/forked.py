"""`retigon` in a process of its own, forked from one that has imported its libraries already."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_OURS = ("cli.app", "settings.load", "operations.status", "services.forgetting", "store.migrate")
_SERVER.set_forkserver_preload(["pytest", *(f"retigon_node.{name}" for name in _OURS)])


def _main(arguments, environment, folder):
    from retigon_node.cli.app import main

    os.environ.clear()
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(os.open(folder / str(number), os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["retigon", *arguments]
    main()


def retigon(*arguments):
    """As `subprocess.run` gives it. Its standard input is empty."""
    arguments = [str(part) for part in arguments]
    with tempfile.TemporaryDirectory() as name:
        process = _SERVER.Process(target=_main, args=(arguments, dict(os.environ), Path(name)))
        process.start()
        process.join(600)
        process.kill()
        said = (Path(name, stream).read_text(errors="replace") for stream in "12")
        return subprocess.CompletedProcess(arguments, process.exitcode, *said)
