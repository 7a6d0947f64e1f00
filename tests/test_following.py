"""The coordinator's pages, and what every page must do, in Chromium."""

import csv
import re
import shutil
import tarfile
from pathlib import Path

from playwright.sync_api import expect

from retigon_node.accounts.users import add_user
from retigon_node.findings import Outcome
from retigon_node.services import labelling, referrals
from retigon_node.services.paging import Window
from retigon_node.store import cameras
from retigon_node.web.app import ROUTERS
from retigon_node.web.queries import Listing
from tests.rig.basics import need, run
from tests.rig.browser import click, logged_in
from tests.rig.desk import browser, desk, of  # noqa: F401
from tests.rig.node import PASSWORD
from tests.rig.photographs import blurred

# ruff: noqa: F811

VISIT = {"StudyInstanceUID": "1.2.3"}
PUBLIC = {"/login", "/login/provider", "/login/callback", "/healthz", "/readyz", "/metrics"}


def record(page, name, step, note="", diagnosis=None):
    page.get_by_label(f"Step for {name}").select_option(step)
    page.get_by_label(f"Note for {name}").fill(note)
    if diagnosis:
        page.get_by_label(f"Diagnosis for {name}").select_option(diagnosis)
    with page.expect_navigation():
        page.locator(".step", has=page.get_by_label(f"Step for {name}")).get_by_role("button").dblclick()


def test_recording_keeps_the_page_and_the_notes_in_other_rows(desk, node, monkeypatch):
    monkeypatch.setattr(Listing, "window", property(lambda listing: Window(listing.chosen.page, 2)))
    node.work(*(of(name, "SUSPECTS") for name in ("Abel", "Berg", "Cole", "Dunn")))
    page = desk()
    page.goto("/referrals?page=1")
    expect(page.locator("h1")).to_have_text("Referrals 4 patients")
    page.get_by_label("Note for Dunn").fill("Ring after 5")
    record(page, "Cole", "Booked", "Clinic on the 9th")
    expect(page.get_by_role("status")).to_contain_text(re.compile("Recorded for .Cole, Test.*Booked"))
    expect(page.locator("tbody tr")).to_have_text([re.compile("Dunn")])
    expect(page.get_by_label("Note for Dunn")).to_have_value("Ring after 5")
    record(page, "Dunn", "To contact", "No answer")
    expect(page.locator("tbody tr")).to_contain_text("No answer")
    expect(page.get_by_label("Note for Dunn")).to_have_value("")
    assert (len(node.sql("SELECT id FROM referral_steps")), node.referrals()) == (2, [1, 2, 4])


def test_a_patient_is_followed_to_a_diagnosis_and_a_note_is_corrected(desk, node):
    node.work(of("Abel", "PLAIN", StudyDate="20250101"), of("Abel", "SUSPECTS", **VISIT))
    node.work(of("Abel", "SUSPECTS", ImageLaterality="R", **VISIT))
    node.sign(2, Outcome.UNGRADABLE, "bo")
    node.sign(2, Outcome.GLAUCOMA_SUSPECTED, "bo", "Notch", urgent=True)
    page = desk()
    page.goto("/referrals")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Right eye.*Left eye.*urgent", re.S)])
    click(page, "Abel, Test", "link")
    expect(page.locator(".ratios :is(circle, rect)")).to_have_count(3)
    signatures = page.locator("table").last.locator("tbody tr")
    expect(signatures).to_have_text(
        [re.compile("bo, Test.*left eye.*Notch", re.S), re.compile("no longer stands")]
    )
    record(page, "Abel", "Booked", "For the 9th")
    record(page, "Abel", "Seen", "=Pressure 82", "Glaucoma")
    page.get_by_text("Correct this note").first.click()
    page.get_by_label("Corrected note").first.fill("=Pressure 28")
    click(page, "Save")
    expect(page.locator(".notes li").first).to_contain_text(
        re.compile("Pressure 28.*Corrected by ann.*Pressure 82", re.S)
    )
    page.goto("/referrals?show=seen")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    [row] = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert (row["patient_id"], row["step"], row["diagnosis"], row["urgent"]) == (
        "ABEL",
        "seen",
        "glaucoma",
        "1",
    )
    assert row["notes"].endswith("ann, seen: =Pressure 28")
    page.goto("/programme?first=2027-01-01&last=2027-01-31")
    expect(page.locator("tr", has_text="Glaucoma confirmed")).to_contain_text("1 of 1")


def test_the_list_says_when_a_bookings_reason_is_overruled(desk, node):
    node.work(of("Abel", "SUSPECTS"))
    page = desk()
    page.goto("/referrals")
    record(page, "Abel", "Booked")
    expect(page.get_by_text("No referral is open")).to_be_visible()
    node.sign(1, Outcome.NO_GLAUCOMA)
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text(re.compile(r"Booked\s+reason overruled"))
    record(page, "Abel", "Not needed")
    expect(page.get_by_role("alert")).to_contain_text("needs a note")
    record(page, "Abel", "Not needed", "Cancelled")
    expect(page.get_by_text("No referral is open")).to_be_visible()


def test_every_route_without_a_login_and_in_the_wrong_role(browser, desk, node, stack):
    node.work(of("Abel"))
    reviewer, administrator = desk("ann"), desk("root", reviewer=False, administrator=True)
    add_user(node.store, "test", "cy", "Cy, Test", PASSWORD, coordinator=True)
    coordinator, nobody = logged_in(browser, node, "cy"), browser.new_page(base_url=node.url)
    stack.callback(coordinator.context.close)
    stack.callback(nobody.context.close)
    routes = [
        (method, route.path) for router in ROUTERS for route in router.routes for method in route.methods
    ]
    assert len(routes) > 30
    for method, template in (route for route in routes if route[1] not in PUBLIC):
        path = re.sub(r"\{\w+\}", "1", template)
        answer = nobody.request.fetch(path, method=method, max_redirects=0)
        assert answer.status == 401 or answer.headers["location"] == "/login", path
        if path in ("/", "/logout", "/programme") or path.startswith("/dicomweb"):
            continue
        decides = path.startswith(("/worklist", "/next", "/labelling")) or (
            method == "POST" and "/cases/" in path
        )
        barred = [reviewer, coordinator] if path.startswith("/operations") else [administrator]
        for wrong in [*barred, coordinator] if decides else barred:
            form = {"csrf": wrong.locator("[name=csrf]").first.input_value()} if method == "POST" else None
            answer = wrong.request.fetch(path, method=method, form=form)
            assert (answer.status, "needs the" in answer.text()) == (403, True), path
    coordinator.goto("/cases/1")
    expect(coordinator.get_by_role("button", name="Sign")).to_have_count(0)
    assert node.sql("SELECT claimant FROM reviews") == [(None,)]


PATHS = (
    "/worklist", "/referrals?show=all", "/search", "/cases/1", "/cases/1/patient", "/cases/5", "/cases/6",
    "/cases/99", "/labelling", "/labelling/1", "/programme?first=2025-01-01&last=2027-12-31", "/operations",
)  # fmt: skip


def fill_clinic(node):
    eve = {"PatientName": "<script>alert(1)</script>^Eve"}
    node.work(of("Eve", **eve, **VISIT), of("Eve", **eve, **VISIT))
    node.work(of("Eve", "SUSPECTS", 2, ImageLaterality="R", **eve, **VISIT))
    node.work(of("Eve", "PLAIN", 3, StudyDate="20250101", **eve))
    node.work(of("Wolfeschlegelsteinhausenbergerdorff", "PLAIN", 3, IssuerOfPatientID="ELSEWHERE"))
    node.work(of("Other", "PLAIN", blurred(), OphthalmicAxialLength=28.0))
    node.work(of("Quiet", "PLAIN"), silent=True)
    node.sign(3, Outcome.GLAUCOMA_SUSPECTED, "bo", "Thin rim at 6", urgent=True)
    referrals.record_for_case(
        node.acting("cy"), 3, referrals.Entry(referrals.Step.BOOKED, "Clinic on the 9th")
    )
    labelling.draw(node.acting(), 1)
    node.deliver()
    cameras.tally(node.store)


def test_axe_finds_nothing_and_every_page_fits_its_window(desk, node, tmp_path):
    npm = need(shutil.which("npm"), "npm")
    with tarfile.open(
        tmp_path / run(npm, "pack", "--silent", "axe-core@4", cwd=tmp_path).stdout.strip()
    ) as archive:
        axe = archive.extractfile("package/axe.min.js").read().decode()
    fill_clinic(node)
    page, faults = desk(administrator=True), []
    page.goto("/cases/1")
    expect(page.locator("h1")).to_contain_text("<script>alert(1)</script>, Eve")
    for path in (*PATHS, "/login"):
        if path == "/login":
            click(page, "Log out")
        page.goto(path)
        page.evaluate(axe)
        for width in (1920, 1280, 390):
            page.set_viewport_size({"width": width, "height": 720})
            if page.evaluate("document.documentElement.scrollWidth") > width:
                faults.append((path, width, "too wide"))
            if width < 1920:
                found = page.evaluate("axe.run()")
                assert found["passes"]
                faults += [(path, width, one["id"], one["nodes"][0]["html"]) for one in found["violations"]]
    assert not faults, "\n".join(map(str, faults))
