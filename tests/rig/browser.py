import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from retigon_node.web.server import serve_pages
from tests.rig.basics import tool
from tests.rig.node import PASSWORD

OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def chromium(*arguments):
    program = tool("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[OFFLINE, *arguments])
        yield browser
        browser.close()


@contextmanager
def serving(node):
    """The node's pages from this process, which spares starting another."""
    stop, ready = threading.Event(), threading.Event()
    thread = threading.Thread(target=serve_pages, args=(node.store, node.settings, stop, ready.set))
    thread.start()
    try:
        assert ready.wait(60)
        yield node
    finally:
        stop.set()
        thread.join()


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Enter")


def logged_in(browser, node, name, **options):
    context = browser.new_context(viewport={"width": 1366, "height": 768}, base_url=node.url, **options)
    page = context.new_page()
    page.goto("/")
    log_in(page, name)
    page.get_by_role("button", name="Log out").wait_for()
    return page


def press(page, key):
    """A key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def click(page, name, role="button", within=None):
    """A button or link that leads to another page."""
    with page.expect_navigation():
        (within or page).get_by_role(role, name=name).first.click()
