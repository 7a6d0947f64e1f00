"""Fixtures for the tests of the pages."""

import pytest

from tests.rig.browser import chromium, logged_in, serving
from tests.rig.photographs import photograph


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def desk(browser, node, stack):
    """Gives a page on which a reviewer of that name has logged in. No script may fail on it."""
    errors, served = [], []

    def open_page(name="ann", **roles):
        node.add_user(name, **roles)
        if not served:
            served.append(stack.enter_context(serving(node)))
        page = logged_in(browser, node, name)
        stack.callback(page.context.close)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        return page

    yield open_page
    assert errors == []


def of(name, station="UNSURE", stream=None, **attributes):
    """A photograph of the patient with that family name."""
    who = {"PatientName": f"{name}^Test", "PatientID": name.upper(), "StationName": station}
    return photograph(stream, **who | attributes)
