"""Logging in at the hospital's OpenID Connect provider: the code flow, with PKCE."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, JoseError
from joserfc.jwk import KeySet

from retigon_node.errors import PeerError, RefusedError
from retigon_node.settings.web import Oidc, protected_url

TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]


@dataclass(frozen=True)
class Attempt:
    """What ties the provider's answer to the browser that asked."""

    state: str = field(default_factory=secrets.token_urlsafe)
    nonce: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=lambda: secrets.token_urlsafe(48))


class Provider:
    """Keeps nothing between logins, so it follows new keys and outlives an outage.

    Raises `PeerError` if the provider cannot be used, and `RefusedError` for an answer that is not valid.
    """

    def __init__(self, settings: Oidc, redirect_uri: str) -> None:
        self.settings, self.redirect_uri = settings, redirect_uri

    @contextmanager
    def _client(self) -> Iterator[Any]:
        secret = self.settings.client_secret
        client = OAuth2Session(
            self.settings.client_id,
            secret.get_secret_value() if secret else None,
            scope=" ".join(dict.fromkeys(("openid", *self.settings.scopes))),
            redirect_uri=self.redirect_uri,
            code_challenge_method="S256",
            default_timeout=TIMEOUT_SECONDS,
        )
        client.trust_env, client.max_redirects = False, 0
        client.verify = str(self.settings.ca) if self.settings.ca else True
        try:
            with client:
                yield client
        except requests.exceptions.SSLError as error:
            raise PeerError("The provider's certificate is not trusted. Check web.oidc.ca.") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise PeerError("The provider is not answering. Try again shortly.") from error
        except requests.HTTPError as error:
            status = error.response.status_code
            raise PeerError(f"The provider answered {status}. Try again, or check web.oidc.") from error
        except ExpiredTokenError as error:
            raise RefusedError(
                "The provider's token has expired. Its clock or this node's may be wrong."
            ) from error
        except (JoseError, AuthlibBaseError) as error:
            raise RefusedError(f"The provider's answer was not accepted ({str(error)[:200]}).") from error
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise PeerError("The provider's answer is not OpenID Connect. Check web.oidc.") from error

    def _endpoint(self, metadata: Mapping[str, Any], name: str) -> str:
        """The node calls no host that its configuration does not name."""
        url = protected_url(metadata[name])
        if (host := urlsplit(url).hostname) not in (
            urlsplit(self.settings.issuer).hostname,
            *self.settings.other_hosts,
        ):
            raise PeerError(
                f"The provider's {name} is on {host}. To allow that, add it to web.oidc.other_hosts."
            )
        return url

    @staticmethod
    def _get(client: Any, url: str, *, with_token: bool = False) -> Any:
        answer = client.request("GET", url, withhold_token=not with_token)
        answer.raise_for_status()
        return answer.json()

    def _metadata(self, client: Any) -> Any:
        metadata = self._get(client, f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration")
        if (issuer := metadata["issuer"]) != self.settings.issuer:
            raise PeerError(f"The provider calls itself {str(issuer)[:200]}, which is not web.oidc.issuer.")
        return metadata

    def probe(self) -> None:
        """Read the provider's description and keys, as a login does. The client's secret is not tried."""
        with self._client() as client:
            metadata = self._metadata(client)
            protected_url(metadata["authorization_endpoint"])
            self._endpoint(metadata, "token_endpoint")
            KeySet.import_key_set(self._get(client, self._endpoint(metadata, "jwks_uri")))

    def authorization_url(self, attempt: Attempt, *, ask_again: bool) -> str:
        """With `ask_again`, the provider asks who is there even if it remembers someone."""
        with self._client() as client:
            url, _ = client.create_authorization_url(
                protected_url(self._metadata(client)["authorization_endpoint"]),
                state=attempt.state,
                nonce=attempt.nonce,
                code_verifier=attempt.verifier,
                **({"prompt": "login"} if ask_again else {}),
            )
        return str(url)

    def _verified(self, token: Mapping[str, Any], keys: Any, nonce: str) -> dict[str, Any]:
        signed = jwt.decode(token["id_token"], KeySet.import_key_set(keys), ALGORITHMS)
        client_id = self.settings.client_id
        expected = {"iss": {"values": [self.settings.issuer]}, "aud": {"values": [client_id]}}
        context = {"nonce": nonce, "client_id": client_id, "access_token": token["access_token"]}
        CodeIDToken(signed.claims, signed.header, expected, context).validate(leeway=CLOCK_SKEW_SECONDS)
        return signed.claims

    def claims(self, attempt: Attempt, answer: Mapping[str, str]) -> dict[str, Any]:
        """Who has logged in. `answer` is the query that the browser came back with."""
        if not secrets.compare_digest(answer.get("state", "").encode(), attempt.state.encode()):
            raise RefusedError("That answer belongs to another login. Start again.")
        if answer.get("iss", self.settings.issuer) != self.settings.issuer:
            raise RefusedError("That answer is from another provider.")
        if "code" not in answer:
            raise RefusedError(f"The provider did not log you in ({answer.get('error', 'no code')[:60]}).")
        with self._client() as client:
            metadata = self._metadata(client)
            endpoint = self._endpoint(metadata, "token_endpoint")
            token = client.fetch_token(endpoint, code=answer["code"], code_verifier=attempt.verifier)
            keys = self._get(client, self._endpoint(metadata, "jwks_uri"))
            claims = self._verified(token, keys, attempt.nonce)
            # In the code flow, a provider may keep every other claim out of the ID token.
            is_named = "name" in claims or "family_name" in claims
            complete = is_named and values_of(claims, self.settings.roles_claim)
            if not complete and "userinfo_endpoint" in metadata:
                more = self._get(client, self._endpoint(metadata, "userinfo_endpoint"), with_token=True)
                if more["sub"] != claims["sub"]:
                    raise RefusedError("The provider described another person than the one who logged in.")
                claims = more | claims
        return claims


def values_of(claims: Mapping[str, Any], name: str) -> list[str]:
    """A claim's text or list of texts. Dots lead into nested claims, unless one has that whole name."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return [value for value in (found if isinstance(found, list) else [found]) if isinstance(value, str)]
