"""Values that travel in a URL or a cookie, and that only this node can read: a search, or a notice."""

import base64
import hmac
import json
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Request

from retigon_node.store import health
from retigon_node.store.sql import DAY


def _cipher(request: Request, purpose: str) -> Fernet:
    """Each user has their own, so that a link tells nobody else what was searched for."""
    state, user = request.app.state, getattr(request.state, "user", None)
    if not hasattr(state, "secret"):
        with state.store.read() as db:
            state.secret = health.identity(db).secret
    key = hmac.digest(
        state.secret.encode(), f"pages {purpose} {user.name if user else ''}".encode(), "sha256"
    )
    return Fernet(base64.urlsafe_b64encode(key))


def seal(request: Request, purpose: str, value: Any) -> str:
    """Anything that JSON can hold, as text that needs no quoting in a URL or a cookie."""
    token = _cipher(request, purpose).encrypt(json.dumps(value, ensure_ascii=False).encode())
    return token.decode().rstrip("=")


def unseal(request: Request, purpose: str, sealed: str | None, seconds: int = DAY) -> Any:
    """None unless it was sealed for this purpose and this user, within that time."""
    if not sealed:
        return None
    padded = sealed + "=" * (-len(sealed) % 4)
    try:
        return json.loads(_cipher(request, purpose).decrypt(padded.encode(), seconds))
    except InvalidToken:
        return None
