"""A result reads exactly as its source does, in whatever reads the source."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError
from pydicom import uid
from pydicom.charset import convert_encodings
from pydicom.values import convert_PN, convert_text

from retigon_node.dicom.build import item
from retigon_node.dicom.characters import codecs_of, decoded
from retigon_node.dicom.convert import uncompressed
from retigon_node.dicom.encode import file_start
from retigon_node.dicom.header import read_header
from retigon_node.dicom.parse import parse
from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Header
from retigon_node.records import Decision, Kind, Result
from retigon_node.reports.document import Site
from retigon_node.reports.picture import result_picture
from retigon_node.reports.rejection import rejection_note
from retigon_node.reports.structured import structured_report
from retigon_node.settings.intake import Sender
from tests.rig.basics import run, tool
from tests.rig.photographs import content, encoded, jpeg, photograph, read, retina
from tests.rig.raw import bytes_of, written

SMALL = jpeg(retina(64))
SITE = Site("1.2.3", "Szpital Łódź")
AUTOMATIC = Result(Finding(outcome=Outcome.UNGRADABLE, model="test", reason="too dark"))
SOURCES = {
    "Latin-1 declared UTF-8": ("ISO_IR 192", "MÜ-0042".encode("latin_1"), "Müller^Jörg".encode("latin_1")),
    "undeclared UTF-8": (None, "MÜ-0042".encode(), "Müller^Jörg".encode()),
    "undeclared CP1251": (None, "Ж-1".encode("cp1251"), "Иванов^Пётр".encode("cp1251")),
    "GBK declared Latin-1": ("ISO_IR 100", b"G-1", "王^小东".encode("gbk")),
    "Latin-1": ("ISO_IR 100", "MÜ-0043".encode("latin_1"), "Müller^Jörg".encode("latin_1")),
    "Cyrillic": ("ISO_IR 144", b"C-1", "Иванов^Пётр".encode("iso8859_5")),
    "IR 58": ("\\ISO 2022 IR 58", b"Z-1", b"Zhang=\x1b$)A" + "张".encode("gb2312")),
    "IR 87": ("\\ISO 2022 IR 87", b"Y-1", b"Yamada=" + "山田^太郎".encode("iso2022_jp")),
    "IR 149": ("\\ISO 2022 IR 149", b"H-1", b"Hong=\x1b$)C" + "홍".encode("euc_kr")),
    "IR 13": ("ISO_IR 13", b"K~1", "ﾔﾏﾀﾞ^ﾀﾛｳ".encode("shift_jis")),
    "GB18030": ("GB18030", b"W-1", "Wang=王^小东".encode("gb18030")),
}

pytestmark = pytest.mark.filterwarnings("ignore:Failed to decode")


def source_file(character_set, patient_id, name):
    dataset = photograph(SMALL, SpecificCharacterSet=character_set and character_set.split("\\"))
    if character_set is None:
        del dataset.SpecificCharacterSet
    return encoded(written(dataset, PatientID=("LO", patient_id), PatientName=("PN", name)))


def header_of(data, character_set=None):
    """As the worker gets it: through JSON."""
    stored = TypeAdapter(Header)
    return stored.validate_json(stored.dump_json(read_header(parse(data), character_set)))


def signed(signer, comment=""):
    decision = Decision(verdict=Outcome.NO_GLAUCOMA, signer=signer, comment=comment, signed_at=1e9)
    return replace(AUTOMATIC, decision=decision)


def report(header, result=AUTOMATIC):
    return structured_report(Kind.SR, result, header, 0, SITE, []).data


def as_sent(data):
    dataset = read(data)
    return (
        bytes_of(dataset, "PatientID"),
        bytes_of(dataset, "PatientName"),
        dataset.get("SpecificCharacterSet"),
    )


@pytest.mark.parametrize("name", SOURCES)
def test_every_object_repeats_the_sources_bytes_and_character_set(name):
    header = header_of(source := source_file(*SOURCES[name]))
    picture = result_picture(AUTOMATIC, header, 0, None, SITE)
    objects = [report(header), picture.data, rejection_note(header, [picture.reference], SITE).data]
    implicit = file_start("1.1", "1.1", uid.ImplicitVRLittleEndian)
    objects += [implicit + uncompressed(data, implicit=True) for data in objects[:2]]
    assert as_sent(source)[:2] == SOURCES[name][1:]
    assert [as_sent(data) for data in objects] == [as_sent(source)] * 5


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("signer", ["Łoś^Łucja", "Núñez^Łucja", "Nguyễn^Văn", "王^医生"])
def test_any_signers_name_survives_beside_any_source(name, signer):
    source = source_file(*SOURCES[name])
    made = report(header_of(source), signed(signer, "Tilted; Ø 2 mm"))
    assert as_sent(made)[:2] == as_sent(source)[:2]
    found, expected = read(made), read(source)
    assert (found.PatientID, found.PatientName) == (expected.PatientID, expected.PatientName)
    # pydicom decodes IR 58, but leaves its escape sequence in the text.
    assert str(found.VerifyingObserverSequence[0].VerifyingObserverName).replace("\x1b$)A", "") == signer
    assert "Ø 2 mm" in content(found)["121111"]


def test_dcmtk_and_dciodvfy_read_a_polish_signer_beside_a_german_patient(tmp_path):
    made = report(header_of(source_file(*SOURCES["Latin-1"])), signed("Łoś^Łucja", "Patient’s “notch”"))
    (path := tmp_path / "report.dcm").write_bytes(made)
    said = run(tool("dsrdump"), "+U8", "+Pl", path).stdout
    for expected in ("Müller^Jörg", "MÜ-0043", "Łoś^Łucja", 'Patient\'s "notch"'):
        assert expected in said
    assert "Error" not in run(tool("dciodvfy", "dicom3tools"), path, check=False).stderr


def test_orthanc_files_each_result_with_its_source_and_shows_the_same_name(orthanc):
    def stored(data):
        answer = orthanc.call("POST", "/instances", data=data).json()
        tags = orthanc.call("GET", f"/instances/{answer['ID']}/simplified-tags").json()
        return answer["ParentStudy"], tags["PatientID"], tags["PatientName"]

    for name, values in SOURCES.items():
        header = header_of(source := source_file(*values))
        results = [report(header), report(header, signed("Łoś^Łucja")), report(header, signed("王^医生"))]
        assert [stored(data) for data in results] == [stored(source)] * 3, name


@pytest.mark.parametrize(
    ("name", "character_set", "expected"),
    [
        ("undeclared CP1251", "windows-1251", "Иванов^Пётр"),
        ("undeclared UTF-8", "iso_ir 192", "Müller^Jörg"),
        ("GBK declared Latin-1", "GBK", "王^小东"),
        ("Latin-1 declared UTF-8", "ISO_IR 100", "Müller^Jörg"),
        ("Latin-1 declared UTF-8", None, "M\\xfcller^J\\xf6rg"),
        ("IR 58", None, "Zhang=张"),
    ],
)
def test_a_senders_character_set_changes_how_the_node_reads_but_not_what_it_repeats(
    name, character_set, expected
):
    sender = Sender(ae_title="CAMERA", host="localhost", character_set=character_set)
    header = header_of(source := source_file(*SOURCES[name]), sender.character_set)
    assert header.patient_name == expected
    assert as_sent(report(header)) == as_sent(source)


@pytest.mark.parametrize("name", ["klingon", "utf-16", "hex", "", "\\"])
def test_an_unknown_character_set_is_refused_in_the_settings(name):
    with pytest.raises(ValidationError, match="a character set is"):
        Sender(ae_title="CAMERA", host="localhost", character_set=name)


@pytest.mark.parametrize("source", ["Latin-1", "Cyrillic", "GB18030", "IR 87"])
@pytest.mark.parametrize("name", ["Miller^George", "Müller^Jürgen", "Łoś^Łucja"])
def test_a_corrected_name_is_written_beside_the_sources_id(source, name):
    header = header_of(source_file(*SOURCES[source]))
    made = report(header.filed_under(replace(header.identity, patient_name=name, birth_date="19600102")))
    assert as_sent(made)[0] == SOURCES[source][1]
    found = read(made)
    assert (found.PatientID, found.PatientName, found.PatientBirthDate) == (
        header.patient_id,
        name,
        "19600102",
    )


def test_a_name_that_the_source_cannot_hold_changes_the_character_set_only_if_the_id_is_plain():
    def corrected(source):
        header = header_of(source_file(*SOURCES[source]))
        return as_sent(report(header.filed_under(replace(header.identity, patient_name="Nguyễn"))))

    assert corrected("Cyrillic") == (b"C-1", "Nguyễn".encode(), "ISO_IR 192")
    assert corrected("Latin-1") == (SOURCES["Latin-1"][1], b"Nguy?n", "ISO_IR 100")


def test_a_corrected_birth_date_leaves_the_names_bytes():
    header = header_of(source := source_file(*SOURCES["Latin-1 declared UTF-8"]))
    assert as_sent(report(header.filed_under(replace(header.identity, birth_date="19600102")))) == as_sent(
        source
    )


def test_a_very_long_name_is_bounded_for_the_node_and_whole_in_the_result():
    sources = [source_file("ISO_IR 100", b"1", b"A" * 10_000 + end) for end in (b"B", b"C")]
    first, second = map(header_of, sources)
    assert len(first.patient_name) == 256
    assert first.patient_name != second.patient_name
    assert as_sent(report(first)) == as_sent(sources[0])


@given(
    st.sets(
        st.lists(st.sampled_from([b"\xdc", b"\xc3", b"\x9c", b"\\", b"x", b"dc", b"5c", b"\\xdc"])).map(
            b"".join
        )
    )
)
def test_different_bytes_never_read_as_the_same_patient(values):
    assert len({decoded(value, ["UTF8"]) for value in values}) == len(values)


@given(
    st.data(), st.sampled_from(["", "ISO_IR 100", "ISO_IR 144", "ISO_IR 192", "GB18030", "\\ISO 2022 IR 87"])
)
def test_well_formed_text_reads_as_pydicom_reads_it(data, character_set):
    codec = codecs_of(character_set)[-1]
    letters = "".join(c for c in "Aa1 ^=-~üЖ山乗" if c.encode(codec, "ignore").strip(b"\x1b(B"))
    value = data.draw(st.text(letters).filter(lambda text: text.count("=") < 3)).encode(codec) + b" "
    encodings = convert_encodings(character_set.split("\\"))
    assert decoded(value, encodings) == convert_text(value, encodings)
    assert decoded(value, encodings, name=True) == str(convert_PN(value, encodings)).rstrip(" ")


def test_a_report_carries_the_order_the_zone_and_every_predecessor(tmp_path):
    source = photograph(
        SMALL,
        AccessionNumber="A1",
        IssuerOfAccessionNumberSequence=[item(LocalNamespaceEntityID="RIS")],
        RequestAttributesSequence=[
            item(RequestedProcedureID="R1", PlacerOrderNumberImagingServiceRequest="P1")
        ],
        FillerOrderNumberImagingServiceRequest="F1",
        AdmissionID="V1",
        AcquisitionDateTime="20270102093015.5-0330",
    )
    header = header_of(encoded(source))
    assert (header.acquired_at, header.time_zone) == ("20270102093015.5", "-0330")
    earlier = [
        replace(header.reference, sop_class_uid=uid.ComprehensiveSRStorage, study_uid=s)
        for s in ("1.8", "1.9")
    ]
    made = structured_report(Kind.SR, Result(None), header, 0, SITE, earlier)
    found = read(made.data)
    [order] = found.ReferencedRequestSequence
    assert (order.AccessionNumber, order.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID) == (
        "A1",
        "RIS",
    )
    assert (order.PlacerOrderNumberImagingServiceRequest, order.FillerOrderNumberImagingServiceRequest) == (
        "P1",
        "F1",
    )
    assert (order.RequestedProcedureID, found.AdmissionID, found.TimezoneOffsetFromUTC) == (
        "R1",
        "V1",
        "-0330",
    )
    assert found.ContributingEquipmentSequence[0].InstitutionName == SITE.institution
    assert [one.StudyInstanceUID for one in found.PredecessorDocumentsSequence] == ["1.8", "1.9"]
    assert (content(found)["outcome"], found.VerificationFlag) == ("withdrawn", "UNVERIFIED")
    picture = result_picture(AUTOMATIC, header, 0, None, SITE)
    note = rejection_note(header, [made.reference, picture.reference], SITE)
    for data in (made.data, picture.data, note.data):
        (path := tmp_path / "object.dcm").write_bytes(data)
        assert "Error" not in run(tool("dciodvfy", "dicom3tools"), path, check=False).stderr
    assert "Rejected for Patient Safety Reasons" in run(tool("dsrdump"), path).stdout


def test_a_signed_report_certifies_only_what_the_reviewer_said():
    header = header_of(encoded(photograph(SMALL, OphthalmicAxialLength=27.0)))
    plain = signed("Reviewer")
    assert {"111101", "high-myopia", "urgent", "other-finding"}.isdisjoint(
        content(read(report(header, plain)))
    )
    more = replace(plain, decision=replace(plain.decision, urgent=True, other_finding="Macular bleed"))
    said = content(read(report(header, more)))
    assert (said["urgent"], said["other-finding"]) == ("373066001", "Macular bleed")
