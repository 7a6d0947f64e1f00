"""The pages, and the work done on them."""

import ipaddress
import re
from typing import Self

from pydantic import (
    Field,
    model_validator,
)

from retigon_node.settings.fields import Host, Port, Section, ServerTls


class Web(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
    tls: ServerTls | None = None
    proxies: tuple[Host, ...] = ()

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", self.host))

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _never_plain_on_a_network(self) -> Self:
        if not (self.is_loopback or self.tls or self.proxies):
            raise ValueError("off loopback, set web.tls, or name the HTTPS proxy's address in web.proxies")
        for proxy in self.proxies:
            ipaddress.ip_network(proxy)
        return self


class Review(Section):
    audit_share: float = Field(default=0, ge=0, le=1)
    claim_minutes: float = Field(default=10, gt=0)
    overdue_days: float = Field(default=3, gt=0)
    referral_overdue_days: float = Field(default=7, gt=0)
