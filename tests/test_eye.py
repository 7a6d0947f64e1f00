"""Stage 1 sees which way up an eye lies, which eye it is, and what surrounds it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from retigon_node.findings import Eye, Outcome
from retigon_node.images import Photo, decode
from retigon_node.model.gate import Fault
from retigon_node.model.outputs import LEFT, RIGHT, TURNS
from retigon_node.model.pose import pose_of
from tests.rig import changes
from tests.rig.photographs import retina

EYE = retina(900)


def examine(model, image, **hints):
    return model.examine([replace(decode(image), **hints)])[0]


@pytest.fixture(scope="module")
def upright(model):
    return examine(model, EYE)


@pytest.mark.parametrize("degrees", [-6, 0, 6])
def test_the_side_is_told(model, degrees):
    image = EYE.rotate(degrees, Image.Resampling.BICUBIC)
    assert examine(model, image).eye_seen is Eye.LEFT
    assert examine(model, ImageOps.mirror(image)).eye_seen is Eye.RIGHT
    assert examine(model, ImageOps.mirror(image), mirrored=True).eye_seen is Eye.LEFT


@pytest.mark.parametrize("degrees", [12, 45, 90, 135, 180, 225, 270, 320])
def test_a_turned_eye_has_the_upright_result_with_outlines_on_its_own_pixels(model, upright, degrees):
    image, angle = changes.turned(degrees)(EYE), math.radians(degrees)
    finding = examine(model, image)
    assert finding.outcome is upright.outcome
    assert finding.probability == pytest.approx(upright.probability, abs=0.06)
    assert finding.vcdr == pytest.approx(upright.vcdr, abs=0.07)
    assert finding.eye_seen is not Eye.RIGHT
    assert abs(math.remainder(finding.saliency.angle - angle, math.pi)) < math.radians(15)
    expected = complex(upright.disc.x - 450, upright.disc.y - 450) * complex(math.cos(angle), math.sin(angle))
    found = np.mean(finding.disc.outline, axis=0) - np.divide(image.size, 2)
    assert abs(complex(*found) - expected) < 0.08 * upright.disc.diameter


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_header_that_gives_the_turn_gives_the_upright_result(model, upright, degrees):
    finding = examine(model, changes.turned(degrees)(EYE), up=math.radians(degrees))
    assert finding.probability == pytest.approx(upright.probability, abs=0.03)
    assert finding.eye_seen is Eye.LEFT
    assert math.remainder(finding.saliency.angle - math.radians(degrees), 2 * math.pi) == pytest.approx(
        0, abs=1e-3
    )


def test_the_pixels_overrule_a_header_that_is_a_quarter_turn_wrong(model, upright):
    assert examine(model, EYE, up=math.pi / 2).probability == pytest.approx(upright.probability, abs=0.03)


@pytest.mark.parametrize("surround", ["on white", "on dark blue", "on a printed page"])
def test_a_surround_changes_nothing(model, upright, surround):
    finding = examine(model, changes.HARMLESS[surround](EYE))
    assert (finding.outcome, finding.eye_seen) == (upright.outcome, Eye.LEFT)
    assert finding.probability == pytest.approx(upright.probability, abs=0.04)
    assert finding.disc.diameter == pytest.approx(upright.disc.diameter, rel=0.07)


@pytest.mark.parametrize("surround", ["on white", "on dark blue"])
def test_no_fringe_of_a_surround_is_left(model, surround):
    [reading] = model.networks.read([decode(changes.HARMLESS[surround](EYE))])
    red, _, blue = reading.located.pixels.astype(int).transpose(2, 0, 1)
    assert not ((blue >= red) & (blue > 100)).any()


@pytest.mark.parametrize(
    "layout",
    [lambda pair: pair, changes.turned(90), changes.on_colour("white"), changes.printed],
    ids=["side by side", "one above the other", "on white", "printed"],
)
def test_two_eyes_in_one_frame_are_refused(model, layout):
    finding = examine(model, layout(changes.beside(ImageOps.mirror(EYE), EYE)))
    assert (finding.outcome, finding.reason) == (Outcome.UNGRADABLE, Fault.SEVERAL)


def test_photographs_that_need_different_looks_share_a_batch(model):
    images = (
        changes.printed(EYE),
        Image.new("RGB", (900, 20)),
        EYE,
        Image.new("RGB", (99, 99)),
        EYE.rotate(180),
    )
    assert model.examine(list(map(decode, images))) == [examine(model, image) for image in images]


@pytest.mark.parametrize("shape", [(100, 60_000), (60_000, 100), (1, 40_000)])
def test_a_long_strip_is_ungradable(model, shape):
    [finding] = model.examine([Photo(np.full((*shape, 3), (180, 80, 40), np.uint8))])
    assert (finding.outcome, finding.reason) == (Outcome.UNGRADABLE, Fault.STRIP)


@given(st.integers(0, TURNS - 1), st.integers(0, 3))
def test_no_side_is_told_when_the_pixels_fit_either_way_up_and_no_header_decides(turn, quarters):
    logits = np.full((2, TURNS), -30, np.float32)
    logits[LEFT, turn] = logits[RIGHT, turn - TURNS // 2] = 0
    pose = pose_of(logits, quarters * math.pi / 2)
    if (turn - quarters * TURNS // 4) % (TURNS // 2) in range(2, TURNS // 2 - 1):
        assert (pose.eye, pose.may_be_upside_down) == (None, True)
    assert abs(math.remainder(pose.up - turn * 2 * math.pi / TURNS, math.pi)) < math.radians(16)
