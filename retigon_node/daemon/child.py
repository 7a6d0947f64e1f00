"""One role in a process of its own. The supervisor writes its `Assignment` to standard input."""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING

from retigon_node.daemon.roles import READY, STOPPED_BY_ERROR, Assignment, Role, holder_name, stop_on_signals
from retigon_node.errors import RetigonError
from retigon_node.log import configure_logging, describe
from retigon_node.settings import Settings
from retigon_node.store.database import Store

if TYPE_CHECKING:
    from retigon_node.intake.listener import Service


@dataclass(frozen=True)
class Context:
    store: Store
    settings: Settings
    assignment: Assignment
    stop: Event
    ready: Callable[[], None]


def listener_services(store: Store, settings: Settings) -> list["Service"]:
    from pynetdicom import evt

    from retigon_node.delivery import commitment
    from retigon_node.intake.listener import Service
    from retigon_node.review import ups

    archives = [(d.ae_title, d.host) for d in settings.archives if d.commitment]
    viewers = [(sender.ae_title, sender.host) for sender in settings.senders if sender.worklist]
    return [
        Service(
            archives,
            [commitment.answer_context()],
            [(evt.EVT_N_EVENT_REPORT, commitment.answer_handler(store, settings))],
        ),
        Service(viewers, ups.contexts(), ups.Provider(store, settings).handlers()),
    ]


def run_listener(context: Context) -> None:
    from retigon_node.intake.listener import Listener

    store, settings = context.store, context.settings
    with closing(Listener(store, settings, listener_services(store, settings))):
        context.ready()
        context.stop.wait()


def run_worker(context: Context) -> None:
    import cv2

    from retigon_node.model.runtime import Runtime
    from retigon_node.worker.loop import Worker

    assignment = context.assignment
    cv2.setNumThreads(1)
    runtime = Runtime(
        device=assignment.device, threads=assignment.threads, float32=context.settings.model.float32
    )
    worker = Worker(context.store, context.settings, holder_name(assignment, os.getpid()), runtime)
    context.ready()
    worker.run(context.stop)


def run_delivery(context: Context) -> None:
    from retigon_node.delivery.courier import Courier

    def deliver(courier: Courier) -> None:
        try:
            courier.run(context.stop)
        finally:
            context.stop.set()  # A courier never ends alone, or its destination would wait unnoticed.

    couriers = [
        Courier(context.store, context.settings, destination, holder_name(context.assignment, os.getpid()))
        for destination in context.settings.destinations
    ]
    threads = [threading.Thread(target=deliver, args=[courier]) for courier in couriers]
    for thread in threads:
        thread.start()
    context.ready()
    context.stop.wait()
    for thread in threads:
        thread.join()


def run_web(context: Context) -> None:
    from retigon_node.web.server import serve_pages

    serve_pages(context.store, context.settings, context.stop, context.ready)


RUNNERS = {
    Role.LISTENER: run_listener,
    Role.WORKER: run_worker,
    Role.DELIVERY: run_delivery,
    Role.WEB: run_web,
}


def _end_with_supervisor() -> None:
    """An orphan would keep the port and its claims. Dying abruptly is safe: every step is a transaction."""
    os.read(0, 1)
    os._exit(1)


def main() -> int:
    stop = stop_on_signals()
    settings, assignment = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    configure_logging(assignment.role.value, settings.log_format, settings.log_level)
    sys.modules["gdcm"] = None  # type: ignore[assignment]  # See dicom/late_gdcm.py.

    def ready() -> None:
        gc.freeze()  # What was loaded at the start need not be searched for garbage again.
        print(READY, flush=True)

    try:
        with closing(Store(settings)) as store:
            RUNNERS[assignment.role](Context(store, settings, assignment, stop, ready))
    except RetigonError as error:
        print(describe(error), flush=True)
        return STOPPED_BY_ERROR
    return 0


if __name__ == "__main__":
    sys.exit(main())
