"""Who may call, and the record of who was refused."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress

from retigon_node.errors import StoreError
from retigon_node.log import log
from retigon_node.settings.intake import Sender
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


def entry_for(senders: Iterable[Sender], title: str, address: str) -> Sender | None:
    """The entry that admits a caller: one that names its title before one for any title."""
    listed = [entry for entry in senders if entry.ae_title in (title, "*")]
    listed.sort(key=lambda entry: entry.ae_title == "*")
    return next((entry for entry in listed if host_matches(entry.host, address)), None)


def refuse(store: Store, sender: str, reason: str) -> None:
    """Log it, and keep it for `status` if the database allows. `reason` must name no patient."""
    sender, reason = one_line(sender), one_line(reason)[:500]
    log.warning("refused", sender=sender, reason=reason)
    with suppress(StoreError), store.write() as db:
        health.refuse(db, sender, reason)
