"""A reviewer and a coordinator work through a morning in Chromium, while Orthanc goes down and comes back."""

import argparse
import itertools
import re
from collections import defaultdict

import numpy as np
from playwright.sync_api import expect

from benchmarks.common import Bench, show
from retigon_node.accounts.users import add_user
from retigon_node.model.bundle import load_bundle, write_manifest
from tests.rig.basics import wait_for
from tests.rig.browser import chromium, click, logged_in, press
from tests.rig.node import PASSWORD
from tests.rig.photographs import blurred, content, photograph, predecessors_of, shot
from tests.rig.servers import Orthanc

VERDICTS = {"1": "suspected", "2": "no_glaucoma", "3": "ungradable"}
STEPS = ("Booked", "Seen", "Declined", "Not needed")


def unsure_camera(folder):
    """The shipped networks, with a threshold that sends every gradable photograph to review."""
    shipped = load_bundle()
    for file in shipped.manifest.files:
        (folder / file).symlink_to(shipped.folder / file)
    thresholds = shipped.manifest.thresholds.model_copy(update={"unfamiliarity": 0.001})
    write_manifest(folder, shipped.manifest.model_copy(update={"thresholds": thresholds}))
    return {"station": "UNSURE", "bundle": folder}


def arrivals(items):
    """Both eyes of each patient. One eye in ten is blurred, and one in fifty repeats another patient's."""
    for n in range(items):
        patient, eye = n // 2, "LR"[n % 2]
        stream = blurred(n + 1, eye) if n % 10 == 7 else shot(n + 1 - 2 * (n % 50 == 24), eye)
        who = {"PatientID": f"P{patient}", "PatientName": f"Family{patient}^Given"}
        yield photograph(
            stream, **who, StudyInstanceUID=f"1.2.{patient}", ImageLaterality=eye, StationName="UNSURE"
        )


def review(page, at_turn):
    """Until the list is empty. Returns what was typed for each patient and eye, and each next page's time."""
    typed, milliseconds = {}, []
    for turn in itertools.count():
        at_turn(turn)
        if "/cases/" not in page.url:
            page.goto("/next")
            if "/cases/" not in page.url:
                break
        number, side = re.search(r"Family(\d+), Given (\w)", page.locator("h1").inner_text()).groups()
        if page.locator(".pair").count():
            page.get_by_label("A is misfiled").check()
            page.get_by_label("whole visit").uncheck()
            click(page, "Settle")
        elif turn % 23 == 22:
            press(page, "n")
        else:
            if turn % 9 == 0:
                page.keyboard.type("e")
            key, comment = "21223"[turn % 5], f"notch at {turn}"
            page.keyboard.type(key + comment)
            if key == "1" and turn % 4 == 1:
                page.get_by_label("Urgent").check()
            press(page, "Enter")
            typed[f"P{number}", side] = (VERDICTS[key], comment)
            milliseconds.append(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
        expect(page.locator("#notice.done")).to_contain_text(f"Family{number},")
    return typed, milliseconds


def coordinate(page):
    """Until nobody is left to contact. Returns the patients' IDs."""
    page.goto("/referrals")
    followed = []
    while (row := page.locator("tbody tr").first).count():
        followed.append(re.search(r"ID (P\d+)", row.inner_text())[1])
        row.get_by_label("Step for").select_option(step := STEPS[len(followed) % len(STEPS)])
        row.get_by_label("Note for").fill(f"Rang {followed[-1]}")
        if step == "Seen":
            row.get_by_label("Diagnosis for").select_option("glaucoma")
        click(page, "Record", within=row)
        expect(page.locator("#notice.done")).to_contain_text(f"(ID {followed[-1]})")
    return followed


def standing_in(orthanc):
    """By patient, the reports that no other replaces."""
    reports, found = orthanc.objects(Modality="SR"), defaultdict(list)
    replaced = {uid for report in reports for uid in predecessors_of(report)}
    for report in reports:
        if report.SOPInstanceUID not in replaced and content(report)["outcome"] != "withdrawn":
            assert report.VerificationFlag == "VERIFIED", report.PatientID
            said = content(report)
            found[report.PatientID].append((said["outcome"], re.search(r"notch at \d+", said["121111"])[0]))
    return {patient: sorted(said) for patient, said in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", nargs="?", type=int, default=300)
    items = parser.parse_args().items
    with Bench() as bench, chromium() as browser:
        orthanc = bench.running(Orthanc(bench.place()))
        cameras = [unsure_camera(bench.place())]
        node = bench.node(destinations=[orthanc.destination()], cameras=cameras, review={"audit_share": 0.1})
        node.add_user("ann")
        add_user(node.store, "bench", "cy", "Cy, Test", PASSWORD, coordinator=True)
        assert set(node.start().send(*arrivals(items))) == {0}
        wait_for(lambda: len(node.worklist()) == items, 900, 1)

        outage = {items // 3: orthanc.stop, 2 * items // 3: orthanc.start}
        typed, milliseconds = review(logged_in(browser, node, "ann"), lambda turn: outage.get(turn, bool)())
        followed = coordinate(logged_in(browser, node, "cy"))
        unfinished = (
            "SELECT id FROM changes UNION ALL SELECT id FROM deliveries WHERE state IN ('waiting', 'failed')"
        )
        wait_for(lambda: not node.sql(unfinished), 900, 1)

        expected = defaultdict(list)
        for (patient, _), said in typed.items():
            expected[patient].append(said)
        assert standing_in(orthanc) == {patient: sorted(said) for patient, said in expected.items()}
        assert sorted(followed) == sorted(
            {patient for (patient, _), said in typed.items() if said[0] == "suspected"}
        )
        assert not re.search(r"Family\d|page_failed", node.log)
        show("Eyes signed, each standing once in Orthanc as it was typed", len(typed))
        show("Holds settled", items - len(typed))
        show("Patients followed up", len(followed))
        for name, share in (("median", 50), ("95th percentile", 95)):
            show(f"From signing to the next case, {name}", np.percentile(milliseconds, share), "ms")


if __name__ == "__main__":
    main()
