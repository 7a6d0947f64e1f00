"""The accounts of people for whom the provider vouches. Each login renews the name and the roles."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from retigon_node.accounts.oidc import values_of
from retigon_node.accounts.sessions import start_session
from retigon_node.accounts.users import ROLES, signing_name
from retigon_node.errors import ConfigError, RefusedError
from retigon_node.settings.web import Oidc
from retigon_node.store import history, users
from retigon_node.store.database import Db, Store

PREFIX = "sso:"
"""No local account's name has a colon."""


def _text(claims: Mapping[str, Any], *names: str) -> str:
    """The first of these claims that is given."""
    return next((value.strip() for name in names for value in values_of(claims, name) if value.strip()), "")


def _signer(claims: Mapping[str, Any]) -> str:
    """A name too long for DICOM is signed with an initial."""
    family, given = _text(claims, "family_name").replace(",", " "), _text(claims, "given_name")
    spellings = [f"{family}, {given}", f"{family}, {given[:1]}"] if family else []
    for spelling in (*spellings, _text(claims, "name")):
        with suppress(ConfigError):
            return signing_name(spelling)
    return ""


def _new_name(db: Db, claims: Mapping[str, Any], subject: str) -> str:
    """A provider may give a login name out again, but never a subject."""
    name = PREFIX + re.sub(r"[^\w.@-]", "-", _text(claims, "preferred_username", "email", "sub").lower())[:64]
    return f"{name}-{hashlib.sha256(subject.encode()).hexdigest()[:8]}" if users.named(db, name) else name


def log_in(store: Store, settings: Oidc, claims: Mapping[str, Any], address: str) -> str:
    """Return a new session's token."""
    subject, held = f"{settings.issuer} {claims['sub']}", set(values_of(claims, settings.roles_claim))
    roles = {role: not held.isdisjoint(getattr(settings, f"{role}_roles")) for role in ROLES}
    with store.write() as db:
        known = users.with_subject(db, subject)
        name = known.name if known else _new_name(db, claims, subject)
        account = roles | {"full_name": _signer(claims)}
        if known and account != {column: getattr(known, column) for column in account}:
            users.change(db, known.id, **account)
            history.audit(db, name, "account renewed by the provider", name)
        if not any(roles.values()):
            refusal = (
                f"Your account has no role on this node, in the claim {settings.roles_claim}. Ask for one."
            )
        elif not account["full_name"]:
            refusal = "The provider gave no name that a report could be signed with."
        elif known and known.disabled:
            refusal = "Your account has been disabled on this node."
        else:
            if not known:
                users.add(db, **account, name=name, subject=subject, password_hash="")
            user = users.with_subject(db, subject)
            assert user
            return start_session(db, user.id, name, address)
        history.audit(db, name, "login failed", address)
    raise RefusedError(refusal)
