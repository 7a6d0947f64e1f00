"""Who may see what, over HTTP."""

import re

import pytest
import requests

from retigon_node.accounts.sessions import TRIES_PER_NAME
from tests.rig.basics import LOOPBACK, certificate
from tests.rig.browser import serving
from tests.rig.node import PASSWORD
from tests.rig.photographs import photograph


@pytest.fixture
def log_in(stack):
    def attempt(url, name, password=PASSWORD, **session):
        client = stack.enter_context(requests.Session())
        vars(client).update(session, trust_env=False)
        client.csrf = re.search(r'name="csrf" value="(\w+)"', client.get(f"{url}/login").text)[1]
        client.answer = client.post(f"{url}/login", {"name": name, "password": password, "csrf": client.csrf})
        return client

    return attempt


@pytest.fixture
def web(node, stack):
    node.add_user("ann")
    return stack.enter_context(serving(node))


def test_a_fresh_node_says_how_to_make_the_first_account(node, log_in):
    assert "retigon users add" in requests.get(node.start("web").url, timeout=30).text
    assert (
        "12 characters" in node.cli("users", "add", "bo", "--full-name", "Bo", input="short", code=2).stderr
    )
    node.cli("users", "add", "Bo", "--full-name", "Test, Bo", input=PASSWORD)
    assert log_in(node.url, "bo").answer.url.endswith("/worklist")
    assert node.sql("SELECT password_hash FROM users")[0][0].startswith("$argon2id$")


def test_guessing_is_throttled_until_an_administrator_lifts_it(web, log_in):
    assert {log_in(web.url, "ann", "wrong").answer.status_code for _ in range(TRIES_PER_NAME)} == {401}
    assert log_in(web.url, "ann").answer.status_code == 429
    web.cli("users", "enable", "ann")
    assert log_in(web.url, "ann").answer.ok


def test_sessions_expire_and_can_be_revoked(web, log_in):
    for end in (
        lambda: web.sql("UPDATE sessions SET seen_at = seen_at - 1801"),
        lambda: web.sql("UPDATE sessions SET started_at = started_at - 13 * 3600"),
        lambda: web.cli("users", "logout", "ann"),
        lambda: web.cli("users", "disable", "ann"),
    ):
        client = log_in(web.url, "ann")
        assert client.get(f"{web.url}/worklist").url.endswith("/worklist")
        end()
        assert client.get(f"{web.url}/worklist").url.endswith("/login")


def test_a_form_needs_its_sessions_token_and_pages_are_locked_down(web, log_in):
    web.work(photograph(StationName="UNSURE"))
    client, form = log_in(web.url, "ann"), {"verdict": "no_glaucoma", "seen": 1, "seen_decision": 0}
    for token in ({}, {"csrf": client.csrf}):
        assert client.post(f"{web.url}/cases/1/sign", form | token).status_code == 403
    assert web.case(1).result.decision is None
    headers = client.get(f"{web.url}/cases/1/photograph.jpg").headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert (headers["Content-Type"], headers["Cache-Control"]) == ("image/jpeg", "no-store")
    assert web.json("audit", "--case", "1")[0]["actor"] == "ann"
    assert [client.get(f"{web.url}/cases/{n}").status_code for n in (9, 10**30, "x")] == [404, 404, 400]


@pytest.mark.parametrize(
    "to", ["//example.invalid/x", "https://example.invalid/x", "/\\example.invalid", "//[x"]
)
def test_a_login_leads_only_to_this_node_and_ends_the_session_before_it(web, log_in, to):
    client = log_in(web.url, "ann")
    form = {"name": "ann", "password": PASSWORD, "csrf": client.csrf, "to": to}
    answer = client.post(f"{web.url}/login", form, allow_redirects=False)
    assert re.fullmatch(r"/[\w.]*", answer.headers["location"])
    assert len(web.sql("SELECT id FROM sessions")) == 1


def test_https(new_node, tmp_path, log_in):
    node = new_node(web={"tls": (files := certificate(tmp_path, "web"))})
    node.add_user("ann")
    client = log_in(node.start("web").url.replace("http", "https"), "ann", verify=files["certificate"])
    assert client.answer.url.endswith("/worklist")
    assert all(cookie.secure for cookie in client.cookies)


def test_off_loopback_only_the_named_proxy_is_served(new_node):
    # A short spelling of loopback, which the node takes for a network address.
    node = new_node(web={"host": "0x7f.1", "proxies": [LOOPBACK]}).start("web")
    assert requests.get(f"{node.url}/login", timeout=30).status_code == 403
    assert requests.get(f"{node.url}/login", headers={"X-Forwarded-Proto": "https"}, timeout=30).ok
    node.stop()
    node.configure(web={"proxies": ["127.0.0.2"]})
    node.start("web")
    assert (
        requests.get(f"{node.url}/login", headers={"X-Forwarded-Proto": "https"}, timeout=30).status_code
        == 403
    )
