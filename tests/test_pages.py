"""Reviewing, in Chromium."""

import re

import pytest
from PIL import ImageOps
from playwright.sync_api import expect

from retigon_node.findings import Outcome
from retigon_node.services.paging import Window
from retigon_node.web.queries import Listing
from tests.rig.basics import wait_for
from tests.rig.browser import click, log_in, logged_in, press
from tests.rig.desk import browser, desk, of  # noqa: F401
from tests.rig.photographs import blurred, content, jpeg, photograph, picture, predecessor_of, shot

# ruff: noqa: F811

VISIT = {"StudyInstanceUID": "1.2.3"}


def decisions(node):
    return node.sql("SELECT visit_id, verdict, comment FROM decisions ORDER BY id")


def test_from_an_ungradable_photograph_to_a_verified_report_by_keyboard(browser, new_node, orthanc):
    node = new_node(destinations=[orthanc.destination()])
    node.add_user("ann")
    node.start().send(photograph(blurred()), photograph(blurred(), PatientID="NEXT"))
    wait_for(lambda: orthanc.count() == 4)
    [machine] = orthanc.objects(PatientID="DEMO-1", Modality="SR")
    page = logged_in(browser, node, "ann")
    press(page, "Enter")
    page.keyboard.type("1Pale rim")
    press(page, "Enter")
    assert page.url.endswith("/cases/2")
    page.context.close()
    wait_for(lambda: orthanc.count() == 6)
    reports = orthanc.objects(PatientID="DEMO-1", Modality="SR")
    [signed] = [report for report in reports if report.VerificationFlag == "VERIFIED"]
    assert signed.VerifyingObserverSequence[0].VerifyingObserverName == "Ann^Test"
    assert (content(signed)["outcome"], predecessor_of(signed)) == ("suspected", machine.SOPInstanceUID)
    assert "Pale rim" in content(signed)["121111"]


def test_typing_never_skips_or_changes_a_verdict(desk, node):
    node.work(of("Abel"), of("Berg"))
    page = desk()
    page.clock.install(time=0)
    page.clock.pause_at(3600)  # Or a busy machine could part the letters of a word.
    for typed, verdict, comment in [
        ("thin rim at 12", None, "thin rim at 12"),
        ("notch at 12", None, "notch at 12"),
        ("rose no 2", None, "rose no 2"),
        ("seen 2", None, "seen 2"),
        ("scar 1", None, "scar 1"),
        ("12 o'clock notch", None, "12 o'clock notch"),
        ("2 bleeds", None, "2 bleeds"),
        ("12", "no_glaucoma", ""),
        ("ep2", "no_glaucoma", ""),
        ("cnotch", None, "notch"),
        ("1thin rim at 12", "glaucoma_suspected", "thin rim at 12"),
    ]:
        page.evaluate("sessionStorage.clear()")
        page.goto("/cases/1")
        page.keyboard.type(typed)
        if not verdict:
            page.keyboard.press("Enter")
        chosen = page.evaluate("document.getElementById('decision').elements.verdict.value")
        assert (chosen or None, page.get_by_label("Comment").input_value()) == (verdict, comment), typed
        expect(page.get_by_role("button", name="Red-free")).to_have_attribute("aria-pressed", "false")
    press(page, "Enter")
    expect(page.get_by_role("status")).to_contain_text(
        re.compile("Signed .Abel, Test.*left eye: Glaucoma susp")
    )
    page.keyboard.press("Enter")
    assert decisions(node) == [(1, "glaucoma_suspected", "thin rim at 12")]


def test_all_that_a_signature_replaces_is_beside_the_button(desk, node):
    node.work(of("Abel", **VISIT), of("Berg", stream=7))
    node.sign(1, Outcome.NO_GLAUCOMA, "bo", "Healthy rim", other_finding="Retinopathy", urgent=True)
    node.work(of("Abel", "SUSPECTS", **VISIT), of("Abel", stream=7, **VISIT))
    page = desk()
    page.set_viewport_size({"width": 1366, "height": 640})
    page.goto("/cases/1")
    for text in ("bo, Test", "Healthy rim", "2. Glaucoma suspected", "another patient", "To contact"):
        expect(page.locator("#standing li", has_text=text)).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_role("button", name="Sign")).to_be_in_viewport(ratio=1)
    page.keyboard.press("1")
    press(page, "Enter")
    signature = node.case(3).signature
    assert (signature.urgent, signature.other_finding, node.case(4).place) == (True, "Retinopathy", "held")


def test_a_form_that_is_sent_twice_counts_once(desk, node):
    node.work(of("Abel"), of("Berg"))
    page = desk()
    page.goto("/cases/1")
    page.keyboard.press("2")
    form = page.evaluate("Object.fromEntries(new FormData(document.getElementById('decision')))")
    with page.expect_navigation(url="**/cases/2"):
        page.get_by_role("button", name="Sign").dblclick()
    again = page.request.post("/cases/1/sign", form=form)
    assert (again.url.endswith("/cases/2"), "Signed" in again.text(), len(decisions(node))) == (True, True, 1)


def test_skipping_and_signing_go_on_down_the_filtered_list(desk, node):
    node.work(of("Roth"), of("Berg"), of("Rothko"), of("Rothman", ImageLaterality="R"), of("Rothwell"))
    page = desk()
    page.locator("[name=eye]").select_option("L")
    page.get_by_role("searchbox").fill("roth")
    press(page, "Enter")
    click(page, "Review the next case", "link")
    press(page, "n")
    expect(page.get_by_role("status")).to_contain_text(re.compile("Skipped .Roth, Test"))
    for name in ("Rothko", "Rothwell"):
        expect(page.locator("h1")).to_contain_text(name)
        page.keyboard.press("2")
        press(page, "Enter")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Roth, Test")])
    assert "roth" not in page.url.lower()


def test_nothing_typed_is_lost_to_a_look_a_refusal_or_an_ended_session(desk, node):
    node.work(of("Abel", **VISIT), of("Abel", ImageLaterality="R", **VISIT))
    page = desk()
    comment, verdict = page.get_by_label("Comment"), page.get_by_label("No glaucoma")
    page.goto("/cases/1")
    page.keyboard.type("2Healthy rim")
    click(page, "Open case #2", "link")
    expect(comment).to_have_value("")
    page.go_back()
    expect(comment).to_have_value("Healthy rim")
    page.get_by_label("Urgent").check()
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Only a referral can be urgent")
    page.get_by_label("Urgent").uncheck()
    node.sql("DELETE FROM sessions")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("not saved")
    log_in(page, "ann")
    expect(page.get_by_role("alert")).to_contain_text("not saved")
    expect(verdict).to_be_checked()
    node.sql("UPDATE reviews SET claim_until = 0")
    node.sign(1, Outcome.GLAUCOMA_SUSPECTED, "bo")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Someone has signed this eye")
    expect(page.locator("#standing")).to_contain_text("Signed by bo")
    expect(verdict).not_to_be_checked()
    page.keyboard.press("2")
    press(page, "Enter")
    expect(comment).to_have_value("")
    assert decisions(node)[1:] == [(1, "no_glaucoma", "Healthy rim")]


def test_back_returns_to_the_list_and_a_new_query_starts_at_its_first_page(desk, node, monkeypatch):
    monkeypatch.setattr(Listing, "window", property(lambda listing: Window(listing.chosen.page, 2)))
    node.work(of("Roth"), of("Rothko"), of("Rothman"), of("Berg"))
    page = desk()
    for path in ("/search", "/worklist"):
        page.goto(path)
        page.get_by_role("searchbox").fill("roth")
        press(page, "Enter")
        page.get_by_role("searchbox").fill("typed, but not sent")
        click(page, "Next" if path == "/search" else re.compile("^Next"), "link")
        click(page, "Rothman", "link")
        page.go_back()
        expect(page.locator("tbody tr")).to_have_text([re.compile("Rothman")])
        assert "roth" not in page.url.lower()
        page.get_by_role("searchbox").fill("berg")
        press(page, "Enter")
        page.goto(f"{page.url}&page=7")
        expect(page.locator("tbody tr")).to_have_text([re.compile("Berg")])


def test_a_reviewer_holds_one_eye_which_logging_out_frees_and_another_can_take(desk, node):
    node.work(of("Abel"), of("Berg"))
    ann, bo = desk("ann"), desk("bo")
    claimed = "SELECT case_id, claimant FROM reviews WHERE claimant IS NOT NULL"
    for number in (1, 2):
        ann.goto(f"/cases/{number}")
    assert node.sql(claimed) == [(2, "ann")]
    bo.goto("/cases/2")
    expect(bo.get_by_role("status")).to_have_text("ann is reviewing this eye.")
    click(bo, "Take over")
    ann.keyboard.press("2")
    press(ann, "Enter")
    expect(ann.get_by_role("alert")).to_contain_text("bo is reviewing this eye")
    click(bo, "Log out")
    assert (node.sql(claimed), decisions(node)) == ([], [])


def test_nothing_gives_an_audited_eye_away_until_it_is_signed(desk, node):
    node.configure(review={"audit_share": 1})
    node.work(of("Abel", "SUSPECTS"), of("Berg"), of("Cole", "PLAIN"))
    node.configure(review={"audit_share": 0})
    node.work(of("Dunn", "SUSPECTS"))
    page = desk()
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"{n}.*Random audit", re.S) for n in "ABC"])
    page.goto("/worklist?reason=uncertain")
    expect(page.locator("tbody tr")).to_have_count(0)
    page.goto("/search?outcome=glaucoma_suspected")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Dunn")])
    for path in ("/cases/1", "/cases/2", "/cases/1/patient"):
        html = page.request.get(path).text()
        assert not re.search(r"(?i)uncertain|score|to contact|outline|tag glaucoma|>Refer<", html), path
    assert page.request.get("/cases/1/saliency.jpg").status == 404
    page.goto("/cases/1")
    page.keyboard.press("2")
    press(page, "Enter")
    expect(page.get_by_role("status")).to_contain_text("The model said: Glaucoma suspected")


def test_a_photograph_that_cannot_be_shown_cannot_be_signed(desk, node):
    node.work(source := of("Abel"))
    page = desk()
    page.route("**/photograph.jpg", lambda route: route.abort())
    page.goto("/cases/1")
    expect(page.get_by_role("alert")).to_contain_text("could not be loaded")
    expect(page.get_by_role("button", name="Sign")).to_be_disabled()
    page.unroute("**/photograph.jpg")
    page.reload()
    node.store.files.remove(node.case(1).case.file.path)
    page.keyboard.press("2")
    press(page, "Enter")
    expect(page.locator(".stage")).to_contain_text("stored file is missing")
    expect(page.get_by_role("button", name="Sign")).to_have_count(0)
    assert decisions(node) == []
    node.work(source)
    page.reload()
    expect(page.get_by_role("button", name="Sign")).to_be_enabled()


def test_a_large_photograph_is_sharpened_and_one_with_rows_and_columns_swapped_keeps_its_shape(desk, node):
    node.work(of("Abel", stream=jpeg(ImageOps.pad(picture(), (2400, 1600))), Rows=2400, Columns=1600))
    page = desk()
    page.goto("/cases/1")
    expect(page.locator(".whole")).to_have_attribute("viewBox", "0 0 2400 1600")
    expect(page.locator('image[href="/cases/1/photograph.jpg"][width="2400"]')).to_have_count(2)
    assert node.sql("SELECT count(*) FROM events WHERE action = 'viewed the photograph'") == [(2,)]


def test_discs_are_compared_in_place_at_one_scale(desk, node):
    node.work(of("Abel", **VISIT), of("Abel", **VISIT), of("Abel", ImageLaterality="R", **VISIT))
    node.work(of("Abel", "PLAIN", StudyDate="20250101"))
    page = desk()
    page.goto("/cases/1")
    stage = page.locator(".stage:visible")
    expect(stage.locator(".outline.disc").first).to_be_hidden()
    page.keyboard.type("os+")
    expect(stage.locator(".outline.disc").first).to_be_visible()
    expect(stage.locator(".saliency[href]").first).to_be_visible()
    assert [view.get_attribute("viewBox")[:4] for view in stage.locator(".viewer").all()] == [
        "0 0 ",
        "-714",
        "-714",
    ]
    page.keyboard.type("0pe")
    expect(stage).to_have_attribute("data-photograph", "2")
    expect(stage.locator(".beside")).to_have_text("Right eye, this visit", use_inner_text=True)
    page.get_by_role("button", name="2025-01-01").click()
    boxes = [stage.locator(f"{view} .photograph").first.bounding_box() for view in (".near", ".beside")]
    assert boxes[0]["width"] == pytest.approx(boxes[1]["width"], rel=0.1)
    page.get_by_role("button", name="Flicker").click()
    expect(stage.locator(".near .compared")).to_have_css("animation-name", "flicker")
    assert node.sql("SELECT case_id FROM reviews WHERE claimant IS NOT NULL") == [(1,)]
    page.get_by_label("No glaucoma").check()
    page.get_by_role("button", name="Red-free").click()
    press(page, "Enter")
    assert decisions(node) == [(1, "no_glaucoma", "")]


@pytest.mark.parametrize(
    ("choice", "places", "patients"),
    [
        ("A's details are right", ["replaced", "chart", "chart"], 1),
        ("A is misfiled", ["chart", "withdrawn", "withdrawn"], 2),
        ("B is misfiled", ["withdrawn", "chart", "chart"], 2),
        ("Both are right", ["chart", "chart", "chart"], 2),
    ],
)
def test_a_hold_is_settled_with_both_patients_in_view(desk, node, choice, places, patients):
    node.work(of("Abel", "SUSPECTS", 3))
    node.work(of("Berg", "SUSPECTS", 3, **VISIT), of("Berg", "PLAIN", ImageLaterality="R", **VISIT))
    page = desk()
    press(page, "Enter")
    expect(page.locator(".pair figure")).to_have_text([re.compile("A: Berg"), re.compile("B: Abel")])
    expect(page.locator(".pair .viewer")).to_have_count(2)
    page.get_by_label(choice).check()
    click(page, "Settle")
    expect(page.get_by_role("status")).to_contain_text("Test")
    found = [node.case(number) for number in (1, 2, 3)]
    assert ([one.place for one in found], len({one.case.patient for one in found})) == (places, patients)
    assert node.worklist() == []


def test_a_mislabelled_side_is_withdrawn_alone(desk, node):
    node.work(of("Abel", "PLAIN", 3, **VISIT))
    node.work(of("Abel", "PLAIN", shot(3), ImageLaterality="R", **VISIT))
    page = desk()
    press(page, "Enter")
    expect(page.get_by_label("One person")).to_have_count(0)
    page.get_by_label("A is misfiled").check()
    click(page, "Settle")
    assert [node.case(number).place for number in (1, 2)] == ["chart", "withdrawn"]
    page.goto("/search")
    page.get_by_label("Result").select_option("Withdrawn")
    click(page, "Search")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Result withdrawn")])


def test_a_link_from_another_site_leads_to_its_page(desk, node):
    node.work(of("Abel"))
    page = desk()
    link = f'<a href="{node.url}/cases/1/patient">Open</a>'
    page.route("http://ehr.test/", lambda route: route.fulfill(body=link, content_type="text/html"))
    for logged_out in (False, True):
        page.goto("http://ehr.test/")
        click(page, "Open", "link")
        if logged_out:
            log_in(page, "ann")
        expect(page.locator("h1")).to_have_text("Abel, Test")
        click(page, "Log out")


def test_blind_labels_hide_the_patient_and_the_model_and_send_nothing(desk, node, pacs):
    node.work(of("Abel", "SUSPECTS"), of("Berg", "SUSPECTS"), of("Cole", "SUSPECTS"), silent=True)
    ann, bo = desk("ann"), desk("bo")
    ann.goto("/labelling")
    ann.get_by_label("in the sample").fill("2")
    press(ann, "Enter")
    for page in (ann, bo):
        page.goto("/labelling/next")
        assert not re.search(r"(?i)abel,|berg|cole|score|/cases/|outline", page.content())
    for page, key in ((ann, "1"), (bo, "2")):
        page.keyboard.press(key)
        press(page, "Enter")
    expect(bo.get_by_role("status")).to_contain_text("Labelled photograph 2: no glaucoma")
    node.settle()
    assert node.sql("SELECT reader, label FROM labels ORDER BY id") == [
        ("ann", "glaucoma_suspected"),
        ("bo", "no_glaucoma"),
    ]
    assert (pacs.objects(), node.worklist(), node.referrals(), decisions(node)) == ([], [], [], [])
    ann.goto("/programme?first=2027-01-01&last=2027-01-02")
    expect(ann.locator("tr", has_text="Same verdict")).to_contain_text("1 of 2")
