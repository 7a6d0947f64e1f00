from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.rig.basics import tool
from tests.rig.node import PASSWORD

OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium(*arguments):
    program = tool("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[OFFLINE, *arguments])
        yield browser
        browser.close()


def logged_in(browser, node, name, **options):
    page = browser.new_page(viewport={"width": 1366, "height": 768}, base_url=node.url, **options)
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Log out").wait_for()
    return page
