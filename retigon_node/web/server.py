"""Runs the web application until the node stops."""

import socket
import threading
from collections.abc import Callable

import uvicorn

from retigon_node.errors import ConfigError
from retigon_node.settings import Settings
from retigon_node.store.database import Store
from retigon_node.tls import tls_context
from retigon_node.web.app import create_app


def serve_pages(
    store: Store,
    settings: Settings,
    stop: threading.Event,
    ready: Callable[[], None],
    pulse: Callable[[], None] = lambda: None,
) -> None:
    """`pulse` is called whenever the event loop turns."""

    async def notify() -> None:
        pulse()

    web = settings.web
    config = uvicorn.Config(
        create_app(store, settings),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        proxy_headers=bool(web.proxies),
        forwarded_allow_ips=list(web.proxies),
        limit_concurrency=256,
        timeout_graceful_shutdown=5,
        callback_notify=notify,
        # On every tick: uvicorn would time it by the wall clock.
        timeout_notify=float("-inf"),  # type: ignore[arg-type]
    )
    config.load()
    config.ssl = tls_context(web.tls) if web.tls else None
    try:
        family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
        listening = socket.create_server((web.host, web.port), family=family)
    except OSError as error:
        raise ConfigError.cannot_listen("web", web.host, web.port, error) from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)

    def run() -> None:
        try:
            server.run([listening])
        finally:
            stop.set()

    thread = threading.Thread(target=run)
    thread.start()
    ready()
    stop.wait()
    server.should_exit = True
    thread.join()
