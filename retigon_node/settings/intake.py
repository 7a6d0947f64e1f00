"""Who may send, and where to."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr

from retigon_node.settings.fields import AeTitle, CharacterSet, Host, HostOrRange, Port, Section, ServerTls

MIN_TOKEN_LENGTH = 16


def _long_enough(token: SecretStr) -> SecretStr:
    if len(token) < MIN_TOKEN_LENGTH:
        raise ValueError(f"a token has at least {MIN_TOKEN_LENGTH} characters")
    return token


class Listener(Section):
    ae_title: AeTitle = "RETIGON"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls: ServerTls | None = None


class Sender(Section):
    ae_title: AeTitle
    host: HostOrRange
    worklist: bool = False
    character_set: CharacterSet | None = None
    token: Annotated[SecretStr, AfterValidator(_long_enough)] | None = None
