"""Damaged and excessive files: refused quickly, with a cause, or read whole."""

import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.datadict import dictionary_VR

from retigon_node.dicom.build import coded, item
from retigon_node.dicom.header import read_header
from retigon_node.dicom.parse import parse
from retigon_node.dicom.structure import MAX_DEPTH, MAX_ITEMS
from retigon_node.errors import UnreadableError
from retigon_node.findings import Finding, Outcome
from retigon_node.grading import Frames
from retigon_node.headers import Header
from retigon_node.intake.accept import Origin, receive
from retigon_node.records import Kind, Result
from retigon_node.reports.document import Site
from retigon_node.reports.structured import structured_report
from tests.rig.photographs import encoded, jpeg, photograph, retina, uncompressed
from tests.rig.raw import entry, sequence, with_element, written

REGION, PRIVATE = 0x00082218, 0x00091001
UIDS = {"SOPInstanceUID": "1.1", "SeriesInstanceUID": "1.2", "StudyInstanceUID": "1.3"}
SMALL = photograph(jpeg(retina(16)), **UIDS)
either_length = pytest.mark.parametrize("defined", [True, False], ids=["defined", "undefined"])


def nested(depth, defined):
    element = b""
    for _ in range(depth):
        element = sequence(REGION, entry(element, defined=defined), defined=defined)
    return element


@either_length
@pytest.mark.parametrize("tag", [REGION, PRIVATE])
def test_a_small_file_of_many_items_is_refused_in_little_memory(tag, defined):
    data = with_element(SMALL, sequence(tag, entry() * 2_000_000, defined=defined), deflated=True)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match="limit of 10,000 sequence items"):
            parse(data)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_too_many_elements_are_refused():
    with pytest.raises(UnreadableError, match="limit of 100,000 elements"):
        parse(with_element(SMALL, b"\x09\0\x01\x10LO\0\0" * 100_000))


@either_length
def test_what_is_within_the_limits_is_read(defined):
    for element in (nested(MAX_DEPTH, defined), sequence(PRIVATE, entry() * MAX_ITEMS, defined=defined)):
        assert read_header(parse(with_element(SMALL, element))).patient_id == "DEMO-1"


@either_length
@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 3000])
def test_deep_nesting_is_refused(defined, depth):
    with pytest.raises(UnreadableError, match="nest deeper"):
        parse(with_element(SMALL, nested(depth, defined)))


@pytest.mark.parametrize("cut", [1, 5, 12, 19])
def test_a_truncated_sequence_is_refused_unless_it_is_a_vendors_own(cut):
    items = entry(b"\x08\0\0\x01SH\x04\0CODE")[:-cut]
    with pytest.raises(UnreadableError, match="a sequence is cut short"):
        parse(with_element(SMALL, sequence(REGION, items)))
    assert read_header(parse(with_element(SMALL, sequence(PRIVATE, items)))).patient_id == "DEMO-1"


def test_a_photograph_that_was_stored_under_wider_limits_still_opens():
    assert Frames(with_element(SMALL, nested(MAX_DEPTH + 1, defined=True))).subject(0).photo


def test_a_sender_is_told_not_to_send_a_damaged_object_again(node):
    for element in (sequence(REGION, entry(b"\x08\0\0\x01SH\x04\0CO")[:-1]), nested(3000, defined=True)):
        assert (
            receive(node.store, node.settings, with_element(SMALL, element), Origin("test")).status == 0xC000
        )


@pytest.mark.parametrize("length", range(60, 96, 6))
def test_a_first_length_that_looks_like_half_a_vr_is_read_as_implicit(length):
    dataset = uncompressed(retina(16), ImageType="A" * length)
    del dataset.SpecificCharacterSet
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert read_header(parse(encoded(dataset))).patient_id == "DEMO-1"


def test_a_name_that_no_result_could_hold_is_refused():
    dataset = uncompressed(retina(16), PatientName="A" * 70_000)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    with pytest.raises(UnreadableError, match="Patient's Name is above the limit"):
        read_header(parse(encoded(dataset)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "UN_sequence.dcm",
        "nested_priv_SQ.dcm",
        "priv_SQ.dcm",
        "rtplan.dcm",
        "test-SR.dcm",
        "image_dfl.dcm",
        "MR_small_bigendian.dcm",
        "MR_truncated.dcm",
        "SC_rgb_jpeg.dcm",
        "JPEG2000-embedded-sequence-delimiter.dcm",
        "meta_missing_tsyntax.dcm",
        "no_meta_group_length.dcm",
    ],
)
def test_the_oddities_that_pydicom_reads_are_let_through(name):
    with open(get_testdata_file(name, download=False), "rb") as file:  # noqa: PTH123
        assert len(parse(file.read()))


def is_safe(data):
    """It is refused with a cause; or its header can be stored anywhere, and a report can be made of it."""
    with suppress(UnreadableError):
        header, stored = read_header(parse(data)), TypeAdapter(Header)
        as_json = stored.dump_json(header)
        assert b"\\u0000" not in as_json.replace(b"\\\\", b"")
        assert stored.validate_json(as_json) == header
        assert all(len(value) <= 256 for value in vars(header).values() if isinstance(value, str))
        result = Result(Finding(outcome=Outcome.UNGRADABLE, model="test", reason="too dark"))
        made = structured_report(Kind.SR, result, header, 0, Site("1.2", "Łódź"), [])
        assert made.data
    return True


RICH = encoded(
    photograph(
        jpeg(retina(16)),
        AnatomicRegionSequence=[coded("5665001", "SCT", "Retina")],
        RequestAttributesSequence=[item(RequestedProcedureID="R1")],
        RefractiveStateSequence=[item(SphericalLensPower=-5.5)],
        PatientName="Müller^Jörg",
        **UIDS,
    )
)
PIXELS = RICH.index(b"\xe0\x7f\x10\0") + 40


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600)
@given(
    st.lists(
        st.tuples(st.integers(132, PIXELS), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3
    )
)
def test_damage_to_a_header_gives_a_header_or_a_cause(changes):
    data = bytearray(RICH)
    for at, length, value in changes:
        data[at : at + (length or len(value))] = value
    assert is_safe(bytes(data))


READ = """PatientID PatientName IssuerOfPatientID PatientBirthDate PatientSex StudyDate StudyTime
AccessionNumber ImageLaterality Modality NumberOfFrames Rows StationName AcquisitionDateTime
TimezoneOffsetFromUTC ImageType HorizontalFieldOfView OphthalmicAxialLength AnatomicRegionSequence
RequestAttributesSequence""".split()  # noqa: SIM905
VALUES = st.binary(max_size=24) | st.from_regex(rb"[-+0-9e.\\\x1b$()AB ]{0,20}", fullmatch=True)
SETS = [
    "",
    "ISO_IR 192",
    "\\ISO 2022 IR 87",
    "ISO_IR 13",
    "ISO IR 100",
    "utf-7",
    "idna",
    "hex",
    "unicode_escape",
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(READ), st.tuples(st.sampled_from([None, "UN", "US", "LO", "SQ"]), VALUES)
    ),
    st.sampled_from(SETS),
)
def test_any_value_in_any_attribute_gives_a_header_or_a_cause(values, character_set):
    raw = {name: (vr or dictionary_VR(name), value) for name, (vr, value) in values.items()}
    padded = character_set.encode().ljust(16)
    data = encoded(written(SMALL, **raw)).replace(b"CS\x0a\0ISO_IR 192", b"CS\x10\0" + padded, 1)
    assert is_safe(data)
