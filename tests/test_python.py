"""The Python API, and `analyze` as its front."""

import csv
import io
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from pydicom import Dataset
from typer.testing import CliRunner

import retigon_node
from retigon_node.cli.app import app
from retigon_node.shipped import shipped
from tests.rig.basics import run
from tests.rig.photographs import blurred, jpeg, photograph, retina, saved

EYE = retina(705)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "more").mkdir()
    EYE.save(folder / "eye.png")
    (folder / "more/eye.jpg").write_bytes(blurred())
    (folder / "notes.txt").write_text("no picture")
    return folder


def command(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)], catch_exceptions=False)


def test_every_kind_of_photograph_gives_the_same_finding(folder):
    on_its_side = EYE.transpose(Image.Transpose.ROTATE_90)
    on_its_side.getexif()[ExifTags.Base.Orientation] = 6
    pixels = np.asarray(EYE)
    expected = retigon_node.analyze(folder / "eye.png")
    assert f"{expected.outcome}" == str(expected.outcome) == "no_glaucoma"
    kinds = (
        str(folder / "eye.png"),
        EYE,
        EYE.convert("RGBA"),
        on_its_side,
        pixels,
        np.asfortranarray(pixels),
    )
    for kind in kinds:
        found = retigon_node.analyze(kind)
        assert (found.probability, found.disc) == (expected.probability, expected.disc)
    from_camera = retigon_node.analyze(photograph(jpeg(EYE, quality=95)))
    assert from_camera.probability == pytest.approx(expected.probability, abs=0.03)


def test_the_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(jpeg(retina().resize((3200, 3200)))))
    found = retigon_node.analyze(image)
    assert image.size == (3200, 3200)
    assert (found.disc.x / 3200, found.disc.y / 3200) == pytest.approx((0.16, 0.454), abs=0.025)


def closed_image():
    with Image.open(io.BytesIO(jpeg(EYE))) as image:
        return image


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("missing.jpg", "missing.jpg: it cannot be read"),
        ("a\0b", "cannot be read"),
        (".", "cannot be read"),
        (None, "not NoneType"),
        (b"\xff\xd8", "not bytes"),
        (np.zeros((64, 64, 3)), "float64"),
        (np.zeros((3, 64, 64), np.uint8), r"shape \(3, 64, 64\)"),
        (np.zeros((0, 0, 3), np.uint8), "shape"),
        (closed_image(), "closed"),
        (Dataset(), "no file_meta.TransferSyntaxUID"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_bad_input_raises_the_packages_own_error(given, cause):
    with pytest.raises(retigon_node.UnreadableError, match=cause):
        retigon_node.analyze(given)


def test_bad_options_raise_the_packages_own_errors(tmp_path):
    for options in ({"device": "gpu"}, {"operating_point": "high"}):
        with pytest.raises(retigon_node.ConfigError, match="must be one of"):
            retigon_node.analyze(EYE, **options)
    with pytest.raises(retigon_node.BundleError):
        retigon_node.analyze_many([], bundle=tmp_path)


def test_the_operating_point_moves_the_threshold():
    points = ("sensitive", "balanced", "specific")
    low, usual, high = (retigon_node.analyze(EYE, operating_point=point).threshold for point in points)
    assert low < usual < high


def test_many_come_in_order_as_rows_and_one_bad_one_stops_nothing(folder):
    def from_one_buffer():
        buffer = np.array(EYE)
        yield buffer
        buffer[:] = 0
        yield from (buffer, float("nan"), "", folder)

    results = list(retigon_node.analyze_many(from_one_buffer()))
    table = pd.DataFrame(result.row() for result in results)
    assert list(table.outcome.replace("declined", "ungradable")) == [
        *("no_glaucoma", "ungradable", "error", "error"),
        *("no_glaucoma", "ungradable", "error"),
    ]
    assert len({tuple(result.row(outlines=True)) for result in results}) == 1
    assert table.probability.dtype == float
    with pytest.raises(retigon_node.ConfigError, match="pictures=True"):
        results[0].picture()
    assert len(list(retigon_node.analyze_many(np.asarray(EYE)))) == 1


def test_a_file_of_several_pages_gives_its_most_serious_with_that_pages_picture(tmp_path):
    Image.new("RGB", EYE.size).save(tmp_path / "pages.tif", save_all=True, append_images=[EYE.copy()])
    found, alone = retigon_node.analyze(tmp_path / "pages.tif"), retigon_node.analyze(EYE)
    assert [frame.probability for frame in found.frames] == [None, found.probability]
    assert Image.open(io.BytesIO(found._repr_png_())).tobytes() == alone.picture().tobytes()
    assert found.saliency_map().ravel() * 100 == pytest.approx(found.saliency.evidence, abs=1e-3)


def test_the_command_writes_csv_with_outlines(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EYE.save("=1+1.png")
    done = command("--format", "csv", "--outlines", "=1+1.png", folder)
    formula, eye, poor, text = csv.DictReader(io.StringIO(done.stdout))
    found = retigon_node.analyze(EYE)
    assert (formula["file"], poor["probability"], text["outcome"], done.exit_code) == (
        "'=1+1.png",
        "",
        "error",
        1,
    )
    assert float(eye["probability"]) == found.probability
    assert json.loads(eye["disc_outline"]) == [list(point) for point in found.disc.outline]


def test_the_command_writes_a_picture_for_each_file_and_never_grades_its_own(tmp_path):
    EYE.save(tmp_path / "a.png")
    saved(photograph(blurred()), tmp_path / "A.dcm")
    for _ in range(2):
        entries = json.loads(command("--json", "--pictures", tmp_path / "out", tmp_path).stdout)
        assert [entry["picture"] for entry in entries] == [
            str(tmp_path / f"out/{name}.result.jpg") for name in ("A", "a-2")
        ]
    with Image.open(entries[1]["picture"]) as written:
        assert written.size == retigon_node.analyze(EYE).picture().size


def test_importing_and_grading_change_nothing_in_the_host(tmp_path):
    saved(photograph(), tmp_path / "a.dcm")
    script = """
import logging, os, sys
import retigon_node
assert "numpy" not in sys.modules
import cv2, pydicom, PIL.Image
def state():
    settings = pydicom.config.settings
    return (
        settings.reading_validation_mode, settings.writing_validation_mode, PIL.Image.MAX_IMAGE_PIXELS,
        dict(os.environ), logging.root.handlers[:], cv2.getNumThreads(),
        [name for name, module in sys.modules.items() if module is None or name == "torch"],
    )
before = state()
assert retigon_node.analyze(sys.argv[1], device="cpu")._repr_png_()
print([pair for pair in zip(before, state()) if pair[0] != pair[1]])
"""
    assert run(sys.executable, "-c", script, tmp_path / "a.dcm").stdout == "[]\n"


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for name in ("eye.jpg", "photos/1.jpg"):
        EYE.save(name, quality=95)
    page = shipped("docs/python.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert list(names["table"].outcome) == ["no_glaucoma"]
    assert all(f"`{name}" in page for name in (*retigon_node.__all__, *names["table"]))
