"""Making and changing accounts."""

import re
from typing import Any

from argon2 import PasswordHasher

from retigon_node.errors import ConfigError, NotFoundError, RefusedError
from retigon_node.store import history, users
from retigon_node.store.database import Store

MIN_PASSWORD = 12
NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
ROLES = ("reviewer", "coordinator", "administrator")
HASHER = PasswordHasher()


def login_name(typed: str) -> str:
    return typed.strip().lower()


def attempts_key(name: str) -> str:
    return f"name:{name}"


def hash_password(password: str) -> str:
    if len(password) < MIN_PASSWORD:
        raise ConfigError(f"A password needs at least {MIN_PASSWORD} characters.")
    return HASHER.hash(password)


def signing_name(full_name: str) -> str:
    """As a DICOM person name. Without a comma the family name cannot be told, so it stays whole."""
    name = "^".join(part.strip() for part in full_name.split(",", 1))
    if not name.strip("^") or len(name.encode()) > 63 or not name.isprintable() or set(name) & set("\\="):
        raise ConfigError('A full name is like "Family, Given": up to 63 bytes, without \\ or =.')
    return name if "^" in name else f"{name}^"


def add_user(store: Store, actor: str, name: str, full_name: str, password: str, **roles: bool) -> None:
    """`roles` are named in `ROLES`."""
    if not NAME.fullmatch(name := login_name(name)):
        raise ConfigError("A login name is up to 64 letters, digits and . _ @ -")
    account = {"name": name, "full_name": signing_name(full_name), "password_hash": hash_password(password)}
    with store.write() as db:
        if not users.add(db, **account, **dict.fromkeys(ROLES, False) | roles):
            raise RefusedError(f"There is already a user {name}.")
        history.audit(db, actor, "user added", name)


def change_user(store: Store, actor: str, name: str, what: str, **values: Any) -> None:
    """It also ends their sessions, and lifts a lock after failed logins."""
    with store.write() as db:
        if not (user := users.named(db, login_name(name))):
            raise NotFoundError(f"There is no user {name}. See: retigon users list")
        if user.subject and set(values) - {"disabled"}:
            raise RefusedError(
                f"The password and roles of {user.name} are the provider's: change them there."
            )
        users.change(db, user.id, **values)
        users.forget_attempts(db, attempts_key(user.name))
        history.audit(db, actor, what, user.name)
