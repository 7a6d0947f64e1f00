"""What each role does in its process."""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from retigon_node.daemon.process import Link
from retigon_node.model.device import idle_gpu
from retigon_node.settings import Settings
from retigon_node.store.database import Store

if TYPE_CHECKING:
    from retigon_node.intake.listener import Service
    from retigon_node.model.runtime import Runtime


def listener_services(store: Store, settings: Settings) -> list[Service]:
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


def run_listener(store: Store, settings: Settings, link: Link) -> None:
    from retigon_node.intake.listener import Listener

    with closing(Listener(store, settings, listener_services(store, settings))) as listener:
        listener.server.service_actions = link.pulse  # type: ignore[method-assign]  # Each turn of its loop.
        link.ready()
        link.stop.wait()


def run_worker(store: Store, settings: Settings, link: Link, *, networks: Callable[[], Runtime]) -> None:
    from retigon_node.worker.loop import Worker

    runtime = networks()
    worker = Worker(store, settings, link.holder, runtime)
    link.ready(runtime.device, tuple(filter(None, (*runtime.concerns, idle_gpu(settings.model.device)))))
    worker.run(link.stop, link.pulse)


def run_delivery(store: Store, settings: Settings, link: Link) -> None:
    from retigon_node.delivery.courier import Courier

    def deliver(courier: Courier) -> None:
        try:
            courier.run(link.stop)
        finally:
            link.stop.set()  # A courier never ends alone, or its destination would wait unnoticed.

    couriers = [Courier(store, settings, destination, link.holder) for destination in settings.destinations]
    threads = [threading.Thread(target=deliver, args=[courier]) for courier in couriers]
    for thread in threads:
        thread.start()
    link.ready()
    while not link.stop.wait(1):
        if not any(courier.is_stuck for courier in couriers):
            link.pulse()
    for thread in threads:
        thread.join()


def run_web(store: Store, settings: Settings, link: Link) -> None:
    from retigon_node.web.server import serve_pages

    serve_pages(store, settings, link.stop, link.ready, link.pulse)
