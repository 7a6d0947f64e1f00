"""Every kind of object, for every outcome, before validators that are not ours."""

from contextlib import closing
from pathlib import Path

import highdicom
import numpy as np
import pytest

from retigon_node.findings import Outcome
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE
from tests.rig.basics import need, run, tool
from tests.rig.node import Node
from tests.rig.pacs import Pacs
from tests.rig.photographs import blurred, content, jpeg, photograph, predecessor_of, read, retina, shot

PIXELMED = Path("/usr/share/java/pixelmed.jar")
OUTCOMES = {"no_glaucoma", "suspected", "uncertain", "ungradable", "withdrawn"}


@pytest.fixture(scope="module")
def everything(tmp_path_factory, cameras):
    folder, pacs = tmp_path_factory.mktemp("objects"), Pacs().start()
    destinations = [pacs.destination(send=["sr", "image", "pdf"])]
    destinations += [
        pacs.destination(name=k, send=["sr"], sr_class=k) for k in ("enhanced", "comprehensive_3d")
    ]
    with closing(Node(folder, destinations=destinations, cameras=cameras, pdf_quiet_seconds=0)) as node:
        node.receive(
            photograph(),
            photograph(StationName="SUSPECTS", ImageLaterality="R", OphthalmicAxialLength=27.0),
            photograph(StationName="UNSURE", ImageLaterality=""),
            photograph(blurred()),
            photograph(shot()[:5000]),
        )
        node.settle()
        node.sign(3, Outcome.GLAUCOMA_SUSPECTED, "Łucja", "Notch below.")
        node.sign(4, Outcome.UNGRADABLE)
        node.sign(2, Outcome.NO_GLAUCOMA, urgent=True, other_finding="Haemorrhage")
        node.cli("cases", "withdraw", "1", "--reason", "Wrong patient")
        node.settle()
    pacs.stop()
    for number, data in enumerate(pacs.stored):
        (folder / f"{number}.dcm").write_bytes(data)
    return {folder / f"{number}.dcm": found for number, found in enumerate(pacs.objects())}


def test_dciodvfy_finds_no_error(everything):
    assert len(everything) == 9 * 5
    assert {content(found)["outcome"] for found in everything.values() if found.Modality == "SR"} == OUTCOMES
    for path in everything:
        said = run(tool("dciodvfy", "dicom3tools"), path, check=False).stderr
        assert said
        assert "Error" not in said


def test_dcmtk_reads_every_report(everything):
    for path in (path for path, found in everything.items() if found.Modality == "SR"):
        assert "Imaging Measurement Report" in run(tool("dsrdump"), path).stdout


def test_pixelmed_finds_no_error(everything):
    limits = [f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("TotalOp", "ExprOp", "ExprGrp")]
    java = [
        tool("java", "libpixelmed-java"),
        *limits,
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        need(PIXELMED.exists() and PIXELMED, "libpixelmed-java"),
    ]
    reports = [(path, found) for path, found in everything.items() if found.Modality == "SR"]
    # It takes a second a file, and the three classes share one content tree.
    chosen = {*{(content(r)["outcome"], r.PreliminaryFlag): path for path, r in reports}.values()}
    chosen |= {*{report.SOPClassUID: path for path, report in reports[::-1]}.values()}
    *answers, _ = run(*java, Path(__file__).with_name("rig") / "Validate.java", *chosen).stdout.split("\f")
    assert len(answers) == len(chosen)
    for said in answers:
        assert "Found Root Template TID_1500" in said
        assert [line for line in said.splitlines() if line.startswith("Error")] == []


def test_only_a_verdict_says_anything_about_glaucoma(everything):
    codes = {"no_glaucoma": "272519000", "suspected": "415684004", "withdrawn": None}
    for report in (found for found in everything.values() if found.Modality == "SR"):
        said, automatic = content(report), report.PreliminaryFlag == "PRELIMINARY"
        assert said.get("23986001") == codes.get(said["outcome"], "373068000")
        assert ("122157" in said) is (automatic and said["outcome"] != "ungradable")
        assert (report.VerificationFlag == "VERIFIED") is (not automatic and said["outcome"] != "withdrawn")
        assert SCOPE_NOTICE in said["121111"]
        assert said["notice"] == RESEARCH_NOTICE


def test_highdicom_reads_the_numbers_and_outlines_in_source_pixels(node, pacs):
    node.work(photograph(jpeg(retina(3200))), photograph(ImageLaterality="L", PatientID="SECOND"))
    node.deliver()
    for number, report in enumerate(pacs.objects("SR"), 1):
        finding = node.case(number).result.finding
        disc, cup = highdicom.sr.ComprehensiveSR.from_dataset(
            report
        ).content.get_planar_roi_measurement_groups()
        numbers = {measured.name.value: measured.value for measured in disc.get_measurements()}
        assert (numbers["122157"], numbers["131257"]) == (finding.probability, finding.vcdr)
        centre = disc.roi.value.mean(axis=0) / node.case(number).case.header.columns
        assert centre == pytest.approx((0.16, 0.453), abs=0.025)
        assert np.ptp(cup.roi.value[:, 1]) / np.ptp(disc.roi.value[:, 1]) == pytest.approx(
            finding.vcdr, abs=0.02
        )


def pdf_text(document, folder):
    (folder / "summary.pdf").write_bytes(document.EncapsulatedDocument)
    text = run(tool("pdftotext", "poppler-utils"), "-raw", folder / "summary.pdf", "-").stdout
    assert text.count("\f") == 1
    return " ".join(text.split())


def test_the_pdf_waits_for_a_quiet_visit_and_is_superseded(node, pacs, tmp_path):
    node.configure(destinations=[pacs.destination(send=["sr", "pdf"])], pdf_quiet_seconds=600)
    node.work(photograph(StudyDate="20260105"))
    node.settle()
    visit = {"StudyInstanceUID": "1.2.3"}
    node.work(
        photograph(**visit),
        photograph(blurred(), **visit),
        photograph(ImageLaterality="R", StationName="UNSURE", **visit),
    )
    node.deliver()
    assert [found.Modality for found in pacs.objects()[2:]] == ["SR"] * 3
    node.settle()
    first = read(pacs.stored[-1])
    for expected in (
        "Awaiting review",
        "No signs of glaucoma",
        "of 2 photographs",
        "Previous visit, 2026-01-05",
    ):
        assert expected in pdf_text(first, tmp_path)
    node.sign(4, Outcome.GLAUCOMA_SUSPECTED)
    node.settle()
    second = pacs.objects("DOC")[-1]
    assert predecessor_of(second) == first.SOPInstanceUID
    for expected in ("replaces the earlier summary", "Refer Arrange", "Signed by reviewer, Test"):
        assert expected in pdf_text(second, tmp_path)
