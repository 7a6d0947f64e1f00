"""The pages, in Chromium."""

import shutil
import tarfile

import pytest
from playwright.sync_api import expect

from retigon_node.store import cameras
from retigon_node.web.app import ROUTERS
from tests.rig.basics import need, run, wait_for
from tests.rig.browser import chromium, logged_in
from tests.rig.photographs import blurred, content, photograph, predecessor_of

PUBLIC = {"/login", "/healthz", "/readyz", "/metrics"}


@pytest.fixture(scope="module")
def _chromium():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    yield _chromium
    for context in _chromium.contexts:
        context.close()


def test_from_an_ungradable_photograph_to_a_verified_report_by_keyboard(browser, new_node, orthanc):
    node = new_node(destinations=[orthanc.destination()])
    node.add_user("ann")
    node.start().send(photograph(blurred()), photograph(blurred(), PatientID="NEXT"))
    wait_for(lambda: orthanc.count() == 4)
    [machine] = orthanc.objects(PatientID="DEMO-1", Modality="SR")
    page = logged_in(browser, node, "ann")
    with page.expect_navigation(url="**/cases/1"):
        page.keyboard.press("Enter")
    page.keyboard.type("1cPale rim")
    with page.expect_navigation(url="**/cases/2"):
        page.keyboard.press("Enter")
    wait_for(lambda: orthanc.count() == 6)
    [signed] = [
        r for r in orthanc.objects(PatientID="DEMO-1", Modality="SR") if r.VerificationFlag == "VERIFIED"
    ]
    assert signed.VerifyingObserverSequence[0].VerifyingObserverName == "Ann^Test"
    assert (content(signed)["outcome"], predecessor_of(signed)) == ("suspected", machine.SOPInstanceUID)
    assert "Pale rim" in content(signed)["121111"]


def test_two_reviewers_race_for_a_case(browser, node):
    node.work(photograph(StationName="UNSURE"))
    node.add_user("ann")
    node.add_user("bo")
    ann, bo = (
        logged_in(browser, node if node.process else node.start("web"), name) for name in ("ann", "bo")
    )
    ann.goto("/cases/1")
    bo.goto("/cases/1")
    expect(bo.get_by_role("status")).to_have_text("ann is reviewing this eye.")
    node.sql("UPDATE reviews SET claim_until = 0")
    bo.reload()
    for page, key in ((bo, "1"), (ann, "2")):
        page.keyboard.press(key)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    expect(ann.get_by_role("alert")).to_contain_text("Someone has signed this eye")
    assert node.sql("SELECT actor, verdict FROM decisions") == [("bo", "glaucoma_suspected")]


def test_every_route_without_a_login_and_in_the_wrong_role(browser, node):
    node.work(photograph(StationName="UNSURE"))
    node.add_user("ann")
    node.add_user("root", reviewer=False, administrator=True)
    nobody = browser.new_page(base_url=node.start("web").url)
    reviewer, administrator = logged_in(browser, node, "ann"), logged_in(browser, node, "root")
    routes = [
        (method, route.path) for router in ROUTERS for route in router.routes for method in route.methods
    ]
    assert len(routes) > 20
    for method, template in (route for route in routes if route[1] not in PUBLIC):
        path = template.replace("{case_id}", "1")
        answer = nobody.request.fetch(path, method=method, max_redirects=0)
        assert answer.status == 401 or answer.headers["location"] == "/login", path
        if path not in ("/", "/logout", "/dicomweb/studies"):
            wrong = reviewer if path.startswith("/operations") else administrator
            form = {"csrf": wrong.locator("[name=csrf]").first.input_value()} if method == "POST" else None
            answer = wrong.request.fetch(path, method=method, form=form)
            assert (answer.status, "needs the" in answer.text()) == (403, True), path


@pytest.fixture
def clinic(node, pacs):
    visit = {"StudyInstanceUID": "1.2.3", "PatientName": "<script>alert(1)</script>^Eve"}
    node.work(*(photograph(number, StationName="UNSURE", **visit) for number in (0, 1)))
    node.work(photograph(2, ImageLaterality="R", StationName="SUSPECTS", **visit))
    node.work(photograph(3, PatientName=visit["PatientName"], StudyDate="20250101"))
    node.work(photograph(4, PatientName=visit["PatientName"], IssuerOfPatientID="ELSEWHERE"))
    node.work(photograph(blurred(), PatientID="OTHER", OphthalmicAxialLength=28.0))
    pacs.answer = lambda event: 0xA900 if event.dataset.PatientID == "OTHER" else 0
    node.deliver()
    cameras.tally(node.store)
    node.add_user("ann", administrator=True)
    return node.start("web")


def test_the_case_page_shows_the_eye_in_its_context(browser, clinic):
    page, complaints = logged_in(browser, clinic, "ann"), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto("/cases/1")
    expect(page.locator("h1")).to_contain_text("<script>alert(1)</script>, Eve")
    assert [link.get_attribute("href") for link in page.locator(".thumbnail").all()] == [
        "/cases/3",
        "/cases/4",
    ]
    stage = page.locator(".stage:visible")
    whole = stage.locator(".viewer").first.get_attribute("viewBox")
    expect(stage.locator(".outline.disc").first).to_be_hidden()
    page.keyboard.type("osr+")
    expect(stage.locator(".outline.disc").first).to_be_visible()
    expect(stage.locator(".saliency").first).to_be_visible()
    assert stage.locator(".viewer").first.get_attribute("viewBox") != whole
    page.keyboard.press("p")
    expect(stage).to_have_attribute("data-photograph", "1")
    assert page.evaluate("document.documentElement.scrollHeight") <= 768
    assert complaints == []


def test_lists_filter_and_their_buttons_work(browser, clinic):
    page = logged_in(browser, clinic, "ann")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("searchbox").fill("oth")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("high myopia")
    assert "oth" not in page.url
    page.goto("/referrals")
    page.get_by_label("What was done").fill("Booked")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No referral is open")).to_be_visible()
    page.goto("/search")
    page.get_by_role("searchbox").fill("%")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No case found")).to_be_visible()
    page.goto("/operations")
    with page.expect_navigation():
        page.get_by_label("Requeue case 6").click()
    assert clinic.status()["destinations"][0]["failed"] == 0


def test_an_audited_case_hides_the_models_answer_until_it_is_signed(browser, node):
    node.configure(review={"audit_share": 1})
    node.work(photograph(StationName="SUSPECTS"))
    node.add_user("ann")
    page = logged_in(browser, node.start("web"), "ann")
    page.goto("/cases/1")
    assert "Probability" not in page.content()
    assert page.request.get("/cases/1/saliency.jpg").status == 404
    page.keyboard.press("2")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.goto("/cases/1")
    expect(page.get_by_text("The model said: Glaucoma suspected")).to_be_visible()


def test_axe_finds_nothing_serious(browser, clinic, tmp_path):
    package = run(
        need(shutil.which("npm"), "npm"), "pack", "--silent", "axe-core@4", cwd=tmp_path
    ).stdout.strip()
    with tarfile.open(tmp_path / package) as archive:
        axe = archive.extractfile("package/axe.min.js").read().decode()
    page = logged_in(browser, clinic, "ann")
    for path in (
        "/login",
        "/worklist",
        "/referrals",
        "/search",
        "/operations",
        "/cases/1",
        "/cases/6",
        "/cases/99",
    ):
        page.goto(path)
        page.evaluate(axe)
        found = page.evaluate("axe.run()")
        assert found["passes"]
        assert [v["id"] for v in found["violations"] if v["impact"] in ("serious", "critical")] == [], path
