"""Who may send, and where to."""

from typing import Annotated

from pydantic import Field, SecretStr

from retigon_node.settings.fields import AeTitle, CharacterSet, Host, Port, Section, ServerTls


class Listener(Section):
    ae_title: AeTitle = "RETIGON"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls: ServerTls | None = None


class Sender(Section):
    ae_title: AeTitle
    host: Host
    worklist: bool = False
    character_set: CharacterSet | None = None
    token: Annotated[SecretStr, Field(min_length=16)] | None = None
