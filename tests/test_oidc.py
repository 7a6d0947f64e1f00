"""Logging in at a real OpenID Connect provider: npm's oidc-provider."""

import html
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect

from retigon_node.accounts.users import change_user
from retigon_node.daemon.check import attempt, probes
from retigon_node.errors import ConfigError, RefusedError
from tests.rig.basics import LOOPBACK, free_port, is_listening, need, run, wait_for
from tests.rig.browser import chromium, click, press, serving
from tests.rig.desk import of

ANN = {"preferred_username": "Ann", "family_name": "Müller", "given_name": "Ann", "roles": ["reviewer"]}
ACCOUNTS = {"ann": ANN, "nobody": ANN | {"roles": ["porter"]}, "nameless": {"roles": "reviewer"}}


class Provider:
    def __init__(self, folder):
        self.port, self.node_port = free_port(), free_port()
        self.issuer = f"http://localhost:{self.port}"  # Another site than the node's, as it is in a hospital.
        run(need(shutil.which("npm"), "npm"), "install", "--prefix", folder, "--silent", "oidc-provider@9")
        script = shutil.copy(Path(__file__).with_name("rig") / "provider.mjs", folder)
        self.process = subprocess.Popen(
            ["node", script, str(self.port), f"http://{LOOPBACK}:{self.node_port}"]
        )
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port))

    def behave(self, **told):
        requests.post(
            f"{self.issuer}/behave", json={"accounts": ACCOUNTS} | told, timeout=30
        ).raise_for_status()


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    started = Provider(tmp_path_factory.mktemp("provider"))
    yield started
    started.process.kill()
    started.process.wait()


@pytest.fixture
def site(node, provider, stack):
    def start(**keys):
        provider.behave()
        oidc = {"issuer": provider.issuer, "client_id": "retigon", "client_secret": "a secret"} | keys
        node.configure(web={"port": provider.node_port, "oidc": {k: v for k, v in oidc.items() if v}})
        node.url = f"http://{LOOPBACK}:{provider.node_port}"
        return stack.enter_context(serving(node))

    return start


def log_in(node, who="ann", alter=lambda callback: callback):
    """The page that a browser ends on. `alter` changes the URL that the provider sends it back to."""
    with requests.Session() as client:
        client.trust_env = False
        answer = client.get(f"{node.url}/login/provider")
        if "/interaction/" not in answer.url:
            return answer
        answer = client.post(answer.url, {"who": who}, allow_redirects=False)
        while not (url := answer.headers["location"]).startswith(node.url):
            answer = client.get(url, allow_redirects=False)
        return client.get(alter(url))


def refusal(answer):
    return answer.status_code, html.unescape(re.search(r'role="alert">(.*?)</p>', answer.text)[1])


def test_a_reviewer_signs_under_the_providers_name_and_the_next_person_is_asked_who_they_are(site):
    node = site()
    node.work(of("Abel"))
    with chromium() as browser:
        page = browser.new_page(base_url=node.url)
        page.goto("/cases/1")
        click(page, "Continue with your hospital account", "link")
        page.get_by_label("Who").fill("ann")
        press(page, "Enter")
        page.keyboard.type("2Healthy")
        node.sql("DELETE FROM sessions")
        press(page, "Enter")
        click(page, "Continue with", "link")
        expect(page.get_by_label("Comment")).to_have_value("Healthy")
        press(page, "Enter")
        click(page, "Log out")
        click(page, "Continue with", "link")
        expect(page.get_by_label("Who")).to_be_visible()
    assert node.sql("SELECT actor, signer, comment FROM decisions") == [("sso:ann", "Müller^Ann", "Healthy")]


def test_an_answer_that_is_not_for_this_login_lets_nobody_in(site, provider):
    node, past = site(), int(time.time()) - 600
    for told, cause in [
        ({"claims": {"iss": "https://other.invalid"}}, "'iss'"),
        ({"claims": {"aud": "another client"}}, "'aud'"),
        ({"claims": {"nonce": "another"}}, "'nonce'"),
        ({"claims": {"iat": past - 60, "exp": past}}, "has expired"),
        ({"claims": {"sub": "nobody"}}, "another person"),
        ({"stranger": True}, "bad_signature"),
    ]:
        provider.behave(**told)
        status, message = refusal(log_in(node))
        assert (status, cause in message) == (401, True), message
    provider.behave()
    for part, cause in [("state", "another login"), ("iss", "another provider"), ("code", "invalid_grant")]:
        status, message = refusal(
            log_in(node, alter=lambda url, part=part: url.replace(f"{part}=", f"{part}=x"))
        )
        assert (status, cause in message) == (401, True), message
    for who, cause in [("nobody", "no role"), ("nameless", "no name"), ("", "access_denied")]:
        assert cause in refusal(log_in(node, who))[1]
    assert requests.get(f"{node.url}/login/callback?code=a&state=b", timeout=30).status_code == 401
    assert node.sql("SELECT id FROM sessions") == node.sql("SELECT id FROM users") == []
    assert log_in(node).url.endswith("/worklist")


def test_roles_follow_the_provider_and_an_account_is_its_subject(site, provider):
    node = site(
        client_id="public", client_secret=None, roles_claim="realm_access.roles", coordinator_roles=["desk"]
    )
    node.add_user("ann")

    def with_roles(*roles):
        provider.behave(accounts=dict.fromkeys(("ann", "namesake"), ANN | {"realm_access": {"roles": roles}}))

    with_roles("desk")
    assert [log_in(node, who).url for who in ("ann", "namesake")] == [f"{node.url}/referrals"] * 2
    assert [name[:8] for (name,) in node.sql("SELECT name FROM users ORDER BY id")] == [
        "ann",
        "sso:ann",
        "sso:ann-",
    ]
    with_roles()
    assert "no role" in refusal(log_in(node))[1]
    assert len(node.sql("SELECT id FROM sessions")) == 1
    with_roles("reviewer")
    change_user(node.store, "test", "sso:ann", "user disabled", disabled=True)
    assert "disabled" in refusal(log_in(node))[1]
    with pytest.raises(RefusedError, match="the provider's"):
        change_user(node.store, "test", "sso:ann", "roles set", administrator=True)


def checked(node):
    return attempt("login provider", probes(node.settings)["login provider"])


def test_a_provider_that_fails_is_named_and_works_again_without_a_restart(site, provider):
    node = site()
    for told, cause in [
        ({"broken": "/.well-known/openid-configuration"}, "answered 503"),
        ({"broken": "/token"}, "answered 503"),
        ({"metadata": {"issuer": "https://other.invalid"}}, "not web.oidc.issuer"),
        ({"metadata": {"jwks_uri": f"http://{LOOPBACK}:{provider.port}/jwks"}}, "web.oidc.other_hosts"),
    ]:
        provider.behave(**told)
        status, message = refusal(log_in(node))
        assert (status, cause in message) == (502, True), message
        if told.get("broken") != "/token":
            assert (checked(node).ok, cause in checked(node).detail) == (False, True)
    provider.behave()
    assert checked(node).ok
    assert log_in(node).url.endswith("/worklist")


def test_local_accounts_are_offered_while_the_provider_is_down(site):
    node = site(issuer=f"http://{LOOPBACK}:{free_port()}")
    node.add_user("ann")
    answer = log_in(node)
    assert ("not answering" in refusal(answer)[1], 'type="password"' in answer.text) == (True, True)
    assert "not answering" in checked(node).detail


def test_a_provider_is_reached_over_https_and_a_proxied_node_names_its_address(node):
    oidc = {"issuer": "https://login.invalid", "client_id": "retigon"}
    with pytest.raises(ConfigError, match="https://"):
        node.configure(web={"oidc": oidc | {"issuer": "http://login.invalid"}})
    with pytest.raises(ConfigError, match="node_url"):
        node.configure(web={"oidc": oidc, "proxies": [LOOPBACK]})
