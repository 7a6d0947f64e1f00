"""The pages, and the work done on them."""

import ipaddress
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from retigon_node.settings.fields import Host, LocalPath, Port, Section, ServerTls


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", host))


def _network(proxy: str) -> str:
    try:
        ipaddress.ip_network(proxy)
    except ValueError:
        raise ValueError('it must be an address or a range, such as "192.0.2.0/24", not a name') from None
    return proxy


def protected_url(url: str) -> str:
    """Raises `ValueError` for one that others on the network could read."""
    parts = urlsplit(url)
    if not parts.hostname or not (
        parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname))
    ):
        raise ValueError("it must be an https:// URL, or http:// on loopback")
    return url


class Oidc(Section):
    """The hospital's OpenID Connect provider. Each role's list holds the claim's values that give it."""

    issuer: Annotated[str, AfterValidator(protected_url)]
    client_id: str = Field(min_length=1)
    client_secret: SecretStr | None = None
    node_url: Annotated[str, AfterValidator(protected_url)] | None = None
    provider_name: str = "your hospital account"
    scopes: tuple[str, ...] = ("profile",)
    roles_claim: str = "roles"
    reviewer_roles: tuple[str, ...] = ("reviewer",)
    coordinator_roles: tuple[str, ...] = ("coordinator",)
    administrator_roles: tuple[str, ...] = ("administrator",)
    other_hosts: tuple[Host, ...] = ()
    ca: LocalPath | None = None


class Web(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
    tls: ServerTls | None = None
    proxies: tuple[Annotated[str, AfterValidator(_network)], ...] = ()
    oidc: Oidc | None = None

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(self.host)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _never_plain_on_a_network(self) -> Self:
        if not (self.is_loopback or self.tls or self.proxies):
            raise ValueError("off loopback, set web.tls, or name the HTTPS proxy's address in web.proxies")
        if self.oidc and not self.oidc.node_url and (self.proxies or not self.is_loopback):
            raise ValueError("set web.oidc.node_url to the address at which people open the pages")
        return self


class Review(Section):
    audit_share: float = Field(default=0, ge=0, le=1)
    claim_minutes: float = Field(default=10, gt=0)
    overdue_days: float = Field(default=3, gt=0)
    referral_overdue_days: float = Field(default=7, gt=0)
