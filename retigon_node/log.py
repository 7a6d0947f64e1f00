"""Logging that cannot hold a patient's name: only our own events, and no message that quotes data."""

import logging
import os
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import structlog

from retigon_node.errors import RetigonError


class _StandardError:
    """Unbuffered, so that lines of several processes do not mix. A line that cannot be written is lost."""

    def warning(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    def info(self, line: str) -> None:
        if structlog.is_configured():  # A command or a host program that asked for no log gets only trouble.
            self.warning(line)

    debug = info
    error = critical = warning


log = structlog.wrap_logger(_StandardError())


def describe(error: BaseException) -> str:
    """An error's cause, safe to log. Other libraries' messages can quote values, so are left out."""
    if isinstance(error, RetigonError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    places = (
        f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)
    )
    return f"{type(error).__name__} at {' > '.join(list(places)[-4:])}"


def configure_logging(role: str, log_format: str, level: str) -> None:
    """For entry points only: it sets the whole process's logging, warnings and handling of crashes."""
    logging.disable()
    warnings.simplefilter("ignore")
    renderer = (
        structlog.processors.JSONRenderer()
        if log_format == "json"
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True, sort_keys=False)
    )
    structlog.configure(
        processors=[
            lambda _logger, _level, event: {**event, "role": role},
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    sys.excepthook = lambda _kind, error, _trace: log.critical("crashed", cause=describe(error))
    threading.excepthook = lambda crash: log.critical(
        "thread_crashed", cause=describe(crash.exc_value or Exception())
    )
