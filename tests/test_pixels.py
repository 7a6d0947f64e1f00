"""Every encoding of a photograph, and every way that its pixels can be wrong."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate

from retigon_node.dicom.build import coded, item
from retigon_node.errors import UnreadableError
from retigon_node.findings import Outcome
from retigon_node.grading import dicom_subjects, file_subjects, grade
from retigon_node.images import open_image
from retigon_node.likeness import cells_of, same_picture
from tests.rig.basics import run, tool
from tests.rig.photographs import (
    encoded,
    jpeg,
    jpeg_2000,
    photograph,
    read,
    retina,
    saved,
    shot,
    uncompressed,
)

EYE = retina(900)
RGB, YBR = np.asarray(EYE), np.asarray(EYE.convert("YCbCr"))


def findings(model, source):
    return grade(model, list(dicom_subjects(source if isinstance(source, bytes) else encoded(source))))


def without_jfif(stream):
    return stream[:2] + stream[4 + int.from_bytes(stream[4:6]) :]


def planar():
    dataset = uncompressed(RGB, PlanarConfiguration=1)
    dataset.PixelData = RGB.transpose(2, 0, 1).tobytes()
    return dataset


def without_planar_configuration(dataset):
    del dataset.PlanarConfiguration
    return dataset


def palette():
    indexed = EYE.quantize(256, dither=Image.Dither.FLOYDSTEINBERG)
    dataset = uncompressed(indexed, SamplesPerPixel=1, PhotometricInterpretation="PALETTE COLOR")
    for colour, table in zip(
        ("Red", "Green", "Blue"), np.reshape(indexed.getpalette(), (-1, 3)).T, strict=True
    ):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [len(table), 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", (table * 257).astype("<u2").tobytes())
    return without_planar_configuration(dataset), np.asarray(indexed.convert("RGB"))


SIXTEEN_BITS = {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}
ENCODINGS = {
    "JPEG 4:2:2": lambda: photograph(jpeg(EYE)),
    "JPEG 4:2:0": lambda: photograph(jpeg(EYE, subsampling="4:2:0")),
    "JPEG Lossless": ("dcmcjpeg", "+e1"),
    "JPEG Lossless, any predictor": ("dcmcjpeg", "+el"),
    "JPEG-LS": ("dcmcjpls",),
    "RLE": ("dcmcrle",),
    "implicit": ("dcmconv", "+ti"),
    "big endian": ("dcmconv", "+tb"),
    "deflated": ("dcmconv", "+td"),
    "JPEG 2000 lossless": lambda: jpeg_2000(EYE),
    "JPEG 2000": lambda: jpeg_2000(EYE, ratio=15),
    "planar": planar,
    "YBR_FULL": lambda: uncompressed(YBR, PhotometricInterpretation="YBR_FULL"),
    "12 bits in 16": lambda: uncompressed(
        RGB.astype("<u2") << 4, BitsAllocated=16, BitsStored=12, HighBit=11
    ),
    "JFIF labelled RGB": lambda: photograph(jpeg(EYE, subsampling="4:4:4"), PhotometricInterpretation="RGB"),
    "subsampled labelled RGB": lambda: photograph(without_jfif(jpeg(EYE)), PhotometricInterpretation="RGB"),
    "RGB JPEG": lambda: photograph(
        jpeg(EYE, subsampling="4:4:4", keep_rgb=True), PhotometricInterpretation="RGB"
    ),
    "with an icon": lambda: photograph(
        jpeg(EYE), IconImageSequence=[item(Rows=2, Columns=2, BitsAllocated=8)]
    ),
    "VL Photographic": lambda: uncompressed(
        RGB, SOPClassUID=uid.VLPhotographicImageStorage, ImageType="ORIGINAL"
    ),
    "Secondary Capture": lambda: uncompressed(
        RGB, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT"
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_result(model, name, tmp_path):
    plain, make = saved(uncompressed(RGB), tmp_path / "plain.dcm"), ENCODINGS[name]
    if callable(make):
        saved(make(), tmp_path / "other.dcm")
    else:
        run(tool(make[0]), *make[1:], plain, tmp_path / "other.dcm")
    subjects = [next(file_subjects(path)) for path in (plain, tmp_path / "other.dcm")]
    expected, found = grade(model, subjects)
    assert found.outcome is expected.outcome is Outcome.NO_GLAUCOMA
    assert found.probability == pytest.approx(expected.probability, abs=0.05)
    assert same_picture(*(cells_of(subject.photo) for subject in subjects))


WIDE = EYE.crop((0, 50, 900, 850))
ONE_READING = {
    "palette colour": palette,
    "8 bits under 16": lambda: (uncompressed(RGB.astype("<u2"), **SIXTEEN_BITS), RGB),
    "10 bits under 16": lambda: (uncompressed(RGB.astype("<u2") << 2, **SIXTEEN_BITS), RGB),
    "12 bits under 16": lambda: (uncompressed(RGB.astype("<u2") << 4, **SIXTEEN_BITS), RGB),
    "16 bits": lambda: (uncompressed(RGB.astype("<u2") * 257, **SIXTEEN_BITS), RGB),
    "a dim 16 bits": lambda: (uncompressed(RGB.astype("<u2") // 4 * 256, **SIXTEEN_BITS), RGB // 4),
    "16 stored of 8 allocated": lambda: (uncompressed(RGB, BitsStored=16), RGB),
    "a JPEG said to have 16 bits": lambda: (photograph(jpeg(EYE), **SIXTEEN_BITS), RGB),
    "rows and columns swapped": lambda: (photograph(jpeg(WIDE), Rows=900, Columns=800), np.asarray(WIDE)),
    "interleaved, unsaid": lambda: (without_planar_configuration(uncompressed(RGB)), RGB),
    "planar, unsaid": lambda: (without_planar_configuration(planar()), RGB),
}


@pytest.mark.parametrize("name", ONE_READING)
def test_pixels_that_have_one_reading_are_read(name):
    dataset, expected = ONE_READING[name]()
    [subject] = dicom_subjects(encoded(dataset))
    assert subject.problem is None
    assert np.abs(subject.photo.pixels.astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize("command", [("dcmcjpeg", "+e1"), ("dcmcjpls",)], ids=["JPEG Lossless", "JPEG-LS"])
def test_a_lossless_stream_is_believed_over_its_header(command, tmp_path):
    run(tool(command[0]), *command[1:], saved(uncompressed(WIDE), tmp_path / "a.dcm"), tmp_path / "b.dcm")
    dataset = without_planar_configuration(read((tmp_path / "b.dcm").read_bytes()))
    dataset.update(item(Rows=900, Columns=800, **SIXTEEN_BITS))
    assert next(dicom_subjects(encoded(dataset))).photo.pixels.tobytes() == WIDE.tobytes()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: photograph(PixelData=None), "the object has no pixels"),
        (lambda: photograph(Rows=901), "their size is not the header's"),
        (lambda: photograph(Rows=None), "the header has no Rows"),
        (lambda: uncompressed(RGB, Rows=1000), "there are fewer than the header's"),
        (lambda: with_stream(b"no JPEG at all"), "the stream is not JPEG"),
        (lambda: with_stream(shot()[:180]), "they are damaged"),
    ],
)
def test_pixels_that_cannot_be_read_have_their_cause_in_plain_words(make, cause):
    [subject] = dicom_subjects(make())
    assert cause in subject.problem
    assert re.fullmatch(r"[\w ,'()]+", subject.problem)


def with_stream(stream):
    dataset = photograph()
    dataset.PixelData = encapsulate([stream])
    return dataset


TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, "R\\F"),
    3: (Image.Transpose.ROTATE_180, "R\\H"),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, "L\\H"),
    5: (Image.Transpose.TRANSPOSE, "F\\L"),
    6: (Image.Transpose.ROTATE_90, "F\\R"),
    7: (Image.Transpose.TRANSVERSE, "H\\R"),
    8: (Image.Transpose.ROTATE_270, "H\\L"),
}


def turned(image, orientation):
    """As a JPEG that says so in EXIF, and as two DICOM objects, by that and by Patient Orientation."""
    exif, (turn, directions) = Image.Exif(), TURNS[orientation]
    exif[0x0112] = orientation
    stream = jpeg(image.transpose(turn), exif=exif)
    by_header = photograph(jpeg(image.transpose(turn)), PatientOrientation=directions.split("\\"))
    return stream, [encoded(photograph(stream, PatientOrientation=["L", "F"])), encoded(by_header)]


@pytest.mark.parametrize("orientation", TURNS)
def test_a_headers_orientation_says_where_the_top_is_and_leaves_the_pixels(orientation):
    marked = np.zeros((64, 64, 3), np.uint8)
    marked[:16, 16:48, 0] = marked[16:48, 48:, 2] = 255  # Red at the top, blue at the right.
    stream, objects = turned(Image.fromarray(marked), orientation)
    assert np.abs(np.asarray(ImageOps.exif_transpose(open_image(stream))) - marked.astype(int)).mean() < 8
    for data in objects:
        photo = next(dicom_subjects(data)).photo
        right = photo.up + (-np.pi / 2 if photo.mirrored else np.pi / 2)
        for angle, channel in ((photo.up, 0), (right, 2)):
            assert photo.pixels[round(32 - 24 * np.cos(angle)), round(32 + 24 * np.sin(angle)), channel] > 200


@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_a_wrapped_jpeg_gives_its_files_result_with_outlines_on_the_stored_pixels(
    model, orientation, tmp_path
):
    stream, objects = turned(EYE, orientation)
    (tmp_path / "turned.jpg").write_bytes(stream)
    [expected] = grade(model, list(file_subjects(tmp_path / "turned.jpg")))
    mark = Image.new("1", EYE.size)
    mark.putpixel((round(expected.disc.x), round(expected.disc.y)), 1)
    stored_at = mark.transpose(TURNS[orientation][0]).getbbox()[:2]
    for [found] in (findings(model, data) for data in objects):
        assert (found.outcome, found.eye_seen) == (expected.outcome, expected.eye_seen)
        assert (found.probability, found.vcdr) == pytest.approx(
            (expected.probability, expected.vcdr), abs=0.05
        )
        assert tuple(np.mean(found.disc.outline, axis=0)) == pytest.approx(stored_at, abs=10)


def test_a_long_thin_picture_is_ungradable(model):
    [finding] = findings(model, uncompressed(np.tile(RGB[400:500, 150:750], (1, 100, 1))))
    assert finding.outcome is Outcome.UNGRADABLE


@pytest.mark.parametrize(("side", "options"), [(3104, {}), (3101, {}), (3103, {"num_resolutions": 2})])
def test_a_large_photograph_is_reduced_alike_in_every_encoding(model, side, options):
    large = retina(side)
    sources = (uncompressed(large), photograph(jpeg(large)), jpeg_2000(large, ratio=40, **options))
    subjects = [next(dicom_subjects(encoded(source))) for source in sources]
    expected, *others = grade(model, subjects)
    for subject, found in zip(subjects[1:], others, strict=True):
        assert subject.photo.scale == 4
        assert same_picture(cells_of(subjects[0].photo), cells_of(subject.photo))
        assert found.probability == pytest.approx(expected.probability, abs=0.05)
        assert (found.disc.x, found.disc.y) == pytest.approx((expected.disc.x, expected.disc.y), abs=8)


GREEN = RGB[..., 1]
WRONG_COLOURS = {
    "YCbCr with no marker, labelled RGB": lambda: photograph(
        without_jfif(jpeg(EYE, subsampling="4:4:4")), PhotometricInterpretation="RGB"
    ),
    "uncompressed YBR labelled RGB": lambda: uncompressed(YBR),
    "RGB labelled YBR_FULL": lambda: uncompressed(RGB, PhotometricInterpretation="YBR_FULL"),
    "RGB labelled YBR_FULL_422": lambda: uncompressed(RGB, PhotometricInterpretation="YBR_FULL_422"),
    "red and blue swapped": lambda: uncompressed(RGB[..., ::-1]),
    "grey as RGB": lambda: uncompressed(np.dstack([GREEN] * 3)),
    "red-free in green": lambda: uncompressed(RGB * np.uint8([0, 1, 0])),
    "tinted grey": lambda: uncompressed((GREEN[..., None] * [1.2, 0.7, 0.4]).clip(0, 255).astype(np.uint8)),
    "constant": lambda: uncompressed(np.full_like(RGB, 90)),
}


@pytest.mark.parametrize("name", WRONG_COLOURS)
def test_wrong_colours_are_ungradable(model, name):
    [finding] = findings(model, WRONG_COLOURS[name]())
    assert (finding.outcome, finding.probability) == (Outcome.UNGRADABLE, None)


@pytest.mark.parametrize("end", [b"", b"\xff\xd9"], ids=["cut", "cut, with an end marker"])
def test_a_truncated_stream_is_ungradable_once_and_harms_no_other(node, end):
    node.work(photograph(shot()[: len(shot()) * 3 // 4] + end), photograph())
    assert "truncated" in node.case(1).result.finding.reason
    assert node.sql("SELECT outcome, attempts FROM cases ORDER BY id") == [
        ("ungradable", 0),
        ("no_glaucoma", 0),
    ]


def test_every_frame_is_a_case(node, pacs):
    source = photograph(NumberOfFrames=3)
    source.PixelData = encapsulate([shot(), shot(1)])
    node.work(source)
    node.deliver()
    assert [node.case(n).result.outcome for n in (1, 2, 3)] == ["no_glaucoma", "no_glaucoma", "ungradable"]
    assert [int(one.SourceImageSequence[0].ReferencedFrameNumber) for one in pacs.objects("OT")] == [1, 2, 3]


def test_every_page_of_a_tiff_is_graded(model, tmp_path):
    Image.new("RGB", (90, 90)).save(tmp_path / "pages.tif", save_all=True, append_images=[EYE.copy()])
    found = grade(model, list(file_subjects(tmp_path / "pages.tif")))
    assert [finding.outcome.is_verdict for finding in found] == [False, True]


def test_a_photograph_is_graded_upright(model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    EYE.rotate(90).save(tmp_path / "turned.png", exif=exif)
    assert ImageOps.exif_transpose(Image.open(tmp_path / "turned.png")).tobytes() == EYE.tobytes()
    assert grade(model, list(file_subjects(tmp_path / "turned.png"))) == findings(model, uncompressed(RGB))


@pytest.mark.parametrize(
    "attributes",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "", kind]}
        for kind in ("IR", "REDFREE", "RED FREE", "FA", "ICG", "FAFGREEN", "OPTOMAPPLUS RG", "MONTAGE")
    ]
    + [
        {"PhotometricInterpretation": "MONOCHROME2"},
        {"SamplesPerPixelUsed": 2},
        {"HorizontalFieldOfView": 200.0},
        {"AcquisitionDeviceTypeCodeSequence": [coded("397522002", "SCT", "Keratoscope")]},
        {"AnatomicRegionSequence": [coded("29445007", "SCT", "Conjunctiva")]},
        {"AnatomicRegionSequence": [coded("T-AA810", "SRT", "Eyelid")]},
        {"PrimaryAnatomicStructureSequence": [coded("78076003", "SCT", "Lens")]},
        {"ContrastBolusAgentSequence": [coded("350086004", "SCT", "Fluorescein")]},
        {"AcquisitionDeviceTypeCodeSequence": [coded("R-1021B", "SRT", "External Camera")]},
        {"AcquisitionDeviceTypeCodeSequence": [coded("392012008", "SCT", "OCT scanner")]},
        {"AnatomicRegionSequence": [coded("28726007", "SCT", "Cornea")]},
    ],
    ids=lambda attributes: next(iter(attributes)),
)
def test_a_header_that_shows_something_else_is_declined(model, attributes):
    [finding] = findings(model, photograph(**attributes))
    assert finding.outcome is Outcome.DECLINED
    assert finding.reason.startswith("the header shows")


def test_an_impossible_size_is_refused_before_decoding(model):
    [finding] = findings(model, photograph(Rows=60_000, Columns=60_000))
    assert finding.outcome is Outcome.UNGRADABLE
    assert "80 megapixels" in finding.reason


def test_a_deflated_object_past_the_limit_is_refused(monkeypatch, tmp_path):
    dataset = uncompressed(np.zeros_like(RGB))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    monkeypatch.setattr("retigon_node.dicom.structure.MAX_OBJECT_BYTES", 2**20)
    with pytest.raises(UnreadableError, match="above the limit"):
        next(file_subjects(saved(dataset, tmp_path / "deflated.dcm")))


SMALL = encoded(
    photograph(jpeg(retina(64)), SOPInstanceUID="1.1", SeriesInstanceUID="1.2", StudyInstanceUID="1.3")
)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(132, len(SMALL) - 1), st.integers(0, 255)), min_size=1, max_size=6))
def test_damage_anywhere_gives_pixels_or_a_cause(changes):
    data = bytearray(SMALL)
    for at, value in changes:
        data[at] = value
    try:
        subjects = list(dicom_subjects(bytes(data)))
    except UnreadableError:
        return
    assert all(subject.photo or subject.problem for subject in subjects)
