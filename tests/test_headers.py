"""Headers as cameras write them, through to the report."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retigon_node.dicom.build import coded, item
from retigon_node.dicom.header import read_header
from retigon_node.dicom.parse import parse
from retigon_node.findings import Eye, Finding, Outcome
from retigon_node.records import Kind, Result
from retigon_node.reports.document import Site
from retigon_node.reports.picture import result_picture
from retigon_node.reports.structured import structured_report
from tests.rig.photographs import content, encoded, jpeg, photograph, read, retina
from tests.rig.raw import written

LATERALITY = "272741003"


SMALL = jpeg(retina(64))
RESULT = Result(Finding(outcome=Outcome.UNGRADABLE, model="test", reason="too dark"))


def reported(source):
    """The report and the picture."""
    header, site = read_header(parse(encoded(source))), Site("1.2.3", "Clinic")
    made = (
        structured_report(Kind.SR, RESULT, header, 0, site, []),
        result_picture(RESULT, header, 0, None, site),
    )
    return [read(document.data) for document in made]


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        ("ISO_IR 166", "นามสกุล^ชื่อ"),
        ("ISO 2022 IR 100", "Müller^Jörg"),
        ("", "Plain^Name"),
    ],
)
def test_the_name_reads_the_same_in_any_character_set(character_set, name):
    source = photograph(SpecificCharacterSet=character_set, PatientName=name)
    assert [str(found.PatientName) for found in reported(source)] == [name, name]


@pytest.mark.parametrize(
    ("keyword", "vr", "said", "tidied"),
    [
        ("PatientSex", "CS", b"U", ""),
        ("PatientSex", "CS", b"Male", "M"),
        ("PatientBirthDate", "DA", b"00000000", ""),
        ("PatientBirthDate", "DA", b"1960.01.01", "19600101"),
        ("PatientBirthDate", "DA", b"01/02/1960", ""),
        ("StudyTime", "TM", b"10:10:10", "101010"),
        ("PixelSpacing", "DS", b"0\\0", None),
        ("AccessionNumber", "SH", b"LONGER-THAN-SIXTEEN-CHARACTERS", "LONGER-THAN-SIXTEEN-CHARACTERS"),
    ],
)
def test_an_untidy_value_still_gives_a_report_for_the_same_patient(keyword, vr, said, tidied):
    source = photograph(StudyInstanceUID="1.02.3", IssuerOfPatientID="CLINIC")
    del source.PatientName, source.StudyDate
    for found in reported(written(source, **{keyword: (vr, said)})):
        assert (found.StudyInstanceUID, found.PatientID, found.IssuerOfPatientID) == (
            "1.02.3",
            "DEMO-1",
            "CLINIC",
        )
        assert found.get(keyword) == tidied


@pytest.mark.parametrize(
    ("image", "series", "code"),
    [
        ("R", "", "24028007"),
        ("", "L", "7771000"),
        ("", "", None),
        ("B", "", None),
        ("R", "L", None),
        ("OD", "R", "24028007"),
        ("os", "", "7771000"),
        ("OU", "", None),
    ],
)
def test_the_eye_is_reported_or_unknown(image, series, code):
    report, _ = reported(photograph(ImageLaterality=image, Laterality=series))
    assert content(report).get(LATERALITY) == code
    assert content(report)["121111"].startswith("Eye unknown") is (code is None)


def test_the_eye_can_come_from_an_anatomic_modifier():
    region = coded("5665001", "SCT", "Retina")
    region.AnatomicRegionModifierSequence = [coded("G-A100", "SRT", "Right")]
    assert read_header(photograph(ImageLaterality="", AnatomicRegionSequence=[region])).eye is Eye.RIGHT


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, None),
        ({"RefractiveStateSequence": [item(SphericalLensPower=None)]}, None),
        ({"RefractiveStateSequence": [item(SphericalLensPower=-5.5, CylinderLensPower=-1.0)]}, True),
        ({"RefractiveStateSequence": [item(SphericalLensPower=-2.0)]}, False),
        ({"OphthalmicAxialLength": 26.0}, True),
        ({"OphthalmicAxialLength": 27.0, "OphthalmicAxialLengthMethod": "POPULATION"}, None),
    ],
)
def test_high_myopia_is_yes_no_or_unknown(attributes, expected):
    report, _ = reported(photograph(**attributes))
    assert (
        content(report)["high-myopia"] == {True: "373066001", False: "373067005", None: "261665006"}[expected]
    )


def test_a_uid_is_never_part_of_a_path(node, pacs):
    hostile = dict.fromkeys(("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"), "../../escape")
    node.work(photograph(**hostile))
    node.deliver()
    assert len(pacs.stored) == 2
    assert not list(node.config.parent.parent.rglob("*escape*"))


def test_only_listed_attributes_reach_a_result():
    source = photograph(OriginalAttributesSequence=[item(PatientName="Real^Name")], PatientAddress="Lane")
    assert not any("Real^Name" in str(found) or "Lane" in str(found) for found in reported(source))


@given(st.dates(), st.sampled_from(["", "-", ".", "/"]))
def test_any_year_first_date_is_understood(day, separator):
    spelled = day.isoformat().replace("-", separator).encode()
    header = read_header(written(photograph(SMALL), StudyDate=("DA", spelled)))
    assert header.study_date == day.isoformat().replace("-", "")
