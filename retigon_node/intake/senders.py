"""Who may call, and the record of who was refused."""

import ipaddress
import socket
from contextlib import suppress

from retigon_node.errors import StoreError
from retigon_node.log import log
from retigon_node.store import health
from retigon_node.store.database import Store
from retigon_node.text import one_line


def host_matches(host: str, address: str) -> bool:
    """`host` is an address, a CIDR range or a name, which is looked up each time since it may move."""
    caller = ipaddress.ip_address(address.partition("%")[0])
    caller = getattr(caller, "ipv4_mapped", None) or caller
    with suppress(ValueError):
        return caller in ipaddress.ip_network(host, strict=False)
    with suppress(OSError):
        return any(
            found[4][0] == str(caller) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        )
    return False


def refuse(store: Store, sender: str, reason: str) -> None:
    sender, reason = one_line(sender), one_line(reason)[:500]
    log.warning("refused", sender=sender, reason=reason)
    with suppress(StoreError), store.write() as db:
        health.refuse(db, sender, reason)
