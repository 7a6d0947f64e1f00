"""Logging in and out. Sessions and throttling live in the database, so several web servers agree on them."""

import hashlib
import hmac
import secrets
import threading
from dataclasses import dataclass, field
from functools import cache

from argon2.exceptions import VerificationError

from retigon_node.accounts.users import HASHER, NAME, attempts_key, login_name
from retigon_node.errors import RefusedError
from retigon_node.store import history, users
from retigon_node.store.database import Db, Store

IDLE_SECONDS = 30 * 60
LIFETIME_SECONDS = 12 * 3600
THROTTLE_SECONDS = 10 * 60
TRIES_PER_NAME, TRIES_PER_ADDRESS = 5, 30

_hashing = threading.Semaphore(2)  # Each check takes 64 MB.


class ThrottledError(RefusedError):
    """Too many failed logins."""


@dataclass(frozen=True, kw_only=True)
class User:
    name: str
    full_name: str
    reviewer: bool
    coordinator: bool
    administrator: bool
    token: str = field(repr=False)

    @property
    def sees_patients(self) -> bool:
        return self.reviewer or self.coordinator

    @property
    def csrf(self) -> str:
        return csrf_token(self.token)


def csrf_token(cookie: str) -> str:
    return hmac.new(cookie.encode(), b"csrf", "sha256").hexdigest()


def _stored(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@cache
def _decoy() -> str:
    """Checked for an unknown name, so that the time taken does not tell who has an account."""
    return HASHER.hash(secrets.token_hex())


def start_session(db: Db, user_id: int, name: str, address: str) -> str:
    """Returns its token."""
    token = secrets.token_urlsafe(32)
    users.start_session(db, user_id, _stored(token), LIFETIME_SECONDS)
    history.audit(db, name, "logged in", address)
    return token


def log_in(store: Store, typed_name: str, password: str, address: str) -> str:
    """Return a new session's token."""
    name = login_name(typed_name) if NAME.fullmatch(login_name(typed_name)) else "?"
    limits = {attempts_key(name): TRIES_PER_NAME, f"address:{address}": TRIES_PER_ADDRESS}
    with store.write() as db:
        if any(users.attempts(db, key, THROTTLE_SECONDS) >= limit for key, limit in limits.items()):
            raise ThrottledError(f"Too many failed logins. Try again in {THROTTLE_SECONDS // 60} minutes.")
        # Counted before the check, so that guesses made at the same time count too.
        noted, user = [users.note_attempt(db, key) for key in limits], users.named(db, name)
    try:
        with _hashing:
            right: bool = HASHER.verify(user.password_hash if user else _decoy(), password)
    except VerificationError:
        right = False
    with store.write() as db:
        if user and right and not user.disabled and users.named(db, name) == user:
            users.forget_attempts(db, attempts_key(name), noted)
            return start_session(db, user.id, name, address)
        history.audit(db, name if user else "unknown user", "login failed", address)
    raise RefusedError("The name or the password is wrong.")


def session_user(store: Store, token: str) -> User | None:
    with store.read() as db:
        row = users.session(db, _stored(token), IDLE_SECONDS, LIFETIME_SECONDS)
    if not row:
        return None
    if row.idle > 60:
        with store.write() as db:
            users.touch_session(db, _stored(token))
    return User(
        name=row.name,
        full_name=row.full_name,
        reviewer=row.reviewer,
        coordinator=row.coordinator,
        administrator=row.administrator,
        token=token,
    )


def log_out(store: Store, user: User) -> None:
    with store.write() as db:
        users.end_session(db, _stored(user.token))
        history.audit(db, user.name, "logged out")
