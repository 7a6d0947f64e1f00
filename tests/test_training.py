import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from rich.progress import Progress
from safetensors.numpy import load_file

from retigon_node.errors import ConfigError, TableError
from retigon_node.evaluation.photos import read_photos
from retigon_node.evaluation.thresholds import Aim, operating_point
from retigon_node.findings import Eye
from retigon_node.model.bundle import SEGMENTER, load_bundle
from retigon_node.model.outputs import DISC
from retigon_node.model.runtime import Runtime
from retigon_node.model.views import Square, cut
from retigon_node.shipped import shipped
from retigon_node.training.balance import chances_and_costs, group_by_source
from retigon_node.training.example import example_of
from retigon_node.training.lessons import prepare_lessons
from retigon_node.training.loop import optimise
from retigon_node.training.recipe import load_recipe
from retigon_node.training.segmenter import train_segmenter
from retigon_node.training.swad import find_valley
from retigon_node.training.train import train
from tests.rig.basics import run
from tests.rig.node import RETIGON
from tests.rig.photographs import retina

CPU, QUIET = Runtime(device="cpu", threads=1), Progress(disable=True)
TINY = """
version = "tiny"
seed = 1
[segmenter]
network = { generation = 2, encoder = "mobilenetv2_035", decoder_channels = [8,8,8,8], size = 64, span = 2 }
steps = 4
batch = 8
learning_rate = 1e-3
pretrained = false
[classifier]
network = { backbone = "test_vit", size = 64, detail = 48, span = 2.0 }
steps = 150
batch = 16
learning_rate = 1e-3
pretrained = false
frozen_blocks = 0
layer_decay = 1
drop_path = 0
label_smoothing = 0
consistency_weight = 0.1
cup_weight = 0.1
validate_every = 25
validation_photos = 8
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site's table. Its "glaucoma" is a pale cup painted on the healthy eye."""
    folder, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    mask = Image.new("L", (705, 705))
    for radius, region in ((48, 1), (20, 2)):
        ImageDraw.Draw(mask).circle((113, 320), radius, region)
    healthy, lines = retina(705), ["path,label,patient,mask,mask_kind"]
    for number in range(100):
        paint, angle = healthy.copy(), rng.uniform(-25, 25)
        ImageDraw.Draw(paint).circle((113, 320), 38, (255, 235, 190))
        image = Image.blend(healthy, paint, 0.75 * (number % 2))
        image.rotate(angle, Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=92)
        mask.rotate(angle).save(folder / f"{number}.png")
        lines.append(f"{number}.jpg,{number % 2},p{number},{number}.png,disc+cup")
    (folder / "photos.csv").write_text("\n".join(lines))
    (folder / "tiny.toml").write_text(TINY)
    return folder


def test_swad_finds_the_valley():
    valley = find_valley([1.0, 0.8, 0.5, 0.6, 0.55, 0.7, 0.9, 0.6, *[0.8] * 6])
    assert (valley.segments, valley.tolerance, valley.closed) == (range(2, 8), pytest.approx(0.715), True)
    assert find_valley([3, 2, 1, 0.5]) is None


@given(st.lists(st.floats(0.01, 2), max_size=30))
def test_a_valley_begins_and_ends_within_its_tolerance(losses):
    if valley := find_valley(losses):
        assert max(losses[valley.segments[0]], losses[valley.segments[-1]]) <= valley.tolerance
        assert all(loss > valley.tolerance for loss in losses[valley.segments.stop :][:6])


def table_of(folder, lines):
    numbered = [f"{number}.jpg,p{number},{line}" for number, line in enumerate(lines)]
    (folder / "t.csv").write_text("\n".join(["path,patient,source,label,age,high_myopia,notes", *numbered]))
    return read_photos(folder / "t.csv")


def test_within_each_source_both_classes_cost_the_same(tmp_path):
    labels = {"rare": [1] + [0] * 19, "common": [1] * 7 + [0] * 3, "one class": [1] * 5}
    rows = table_of(tmp_path, [f"{source},{label},,," for source in labels for label in labels[source]])
    chances, costs = chances_and_costs(
        rows, group_by_source(rows, range(35)), load_recipe("small"), np.zeros(35)
    )
    assert np.add.reduceat(chances * costs, [0, 1, 20, 27, 30]) == pytest.approx([0.25] * 4 + [0])


def test_both_classes_are_drawn_with_the_same_framing(tmp_path):
    unlit = np.repeat([0, 0.2, 0, 0.2], [10, 90, 90, 10])
    rows = table_of(tmp_path, ["site,0,,,"] * 100 + ["site,1,,,"] * 100)
    chances, _ = chances_and_costs(rows, group_by_source(rows, range(200)), load_recipe("small"), unlit)
    assert np.add.reduceat(chances, [0, 10, 100, 190]) == pytest.approx([0.25] * 4, abs=0.01)


def test_healthy_eyes_that_mimic_glaucoma_are_drawn_more_often(tmp_path):
    kinds = ["70,0,", ",,", "71,0,", "40,1,", "60,0,Cataract"]
    rows, recipe = (
        table_of(tmp_path, [f"site,{label},{kind}" for label in (0, 1) for kind in kinds]),
        load_recipe("small"),
    )
    chances, _ = chances_and_costs(rows, group_by_source(rows, range(10)), recipe, np.zeros(10))
    assert chances[:5] / chances[0] == pytest.approx([1, 1, *[recipe.classifier.mimic_weight] * 3])
    assert chances[5:] == pytest.approx([0.1] * 5)


def test_the_operating_point_meets_its_aim():
    labels, scores = np.array([0, 0, 0, 1, 0, 1, 1, 1, 0, 1], bool), np.linspace(0.05, 0.95, 10)
    aims = (Aim(), Aim(sensitivity=1), Aim(specificity=1))
    assert [operating_point(labels, scores, aim) for aim in aims] == [0.5, 0.3, 0.9]


def test_a_resumed_run_ends_like_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr("retigon_node.training.loop.CHECKPOINT_SECONDS", -1)

    def weights_after(name, break_at=None):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
        optimise(
            network,
            torch.optim.AdamW(network.parameters()),
            loss=lambda rng: network(torch.from_numpy(rng.random((3, 4), np.float32))).square().mean(),
            rate=lambda step: 1 / (step + 1),
            after_step=lambda done: done == break_at and 1 / 0,
            steps=9,
            seed=3,
            checkpoint=tmp_path / name,
            state={},
        )
        return network[1].weight.tolist()

    with pytest.raises(ZeroDivisionError):
        weights_after("broken", break_at=5)
    assert (tmp_path / "broken").exists()
    assert weights_after("broken") == weights_after("whole")


def test_the_shipped_bundle_is_the_small_recipes():
    manifest, recipe = load_bundle().manifest, load_recipe("small")
    assert (manifest.segmenter, manifest.classifier) == (recipe.segmenter.network, recipe.classifier.network)
    assert manifest.version == recipe.version
    assert {source.name for source in manifest.training.sources} == set(recipe.sources)
    assert all(load_recipe(path.stem) for path in shipped("models/recipes").iterdir())


def test_a_site_trains_its_own_classifier_without_opening_its_test_rows(site, tmp_path):
    kept = [row for row in read_photos(site / "photos.csv") if row.split(1) != "test"]
    table = (site / "photos.csv").read_text()
    for number in set(range(100)) - {int(row.path.stem) for row in kept}:
        table = table.replace(f"\n{number}.jpg", "\nmissing.jpg")
    (site / "no-test.csv").write_text(table)
    options = ("--recipe", site / "tiny.toml", "--segmenter", "shipped", "--out", tmp_path / "own")
    assert "leaked" not in run(RETIGON, "train", site / "no-test.csv", *options).stderr
    options = ("--bundle", tmp_path / "own", "--out", tmp_path / "report.html", "--json", "--stability")
    results = json.loads(run(RETIGON, "evaluate", site / "photos.csv", *options).stdout)
    assert results["per"]["photograph"]["cases"] == 100 - len(kept)
    assert results["per"]["photograph"]["all"]["auroc"] > 0.9
    assert results["outlines"][0]["disc_dice"] > 0.8
    assert len(results["stability"]) == 4


def test_a_stage_1_that_has_learnt_nothing_makes_no_bundle(site, tmp_path):
    rows, out = read_photos(site / "photos.csv")[:30], tmp_path / "b"
    unmasked = [replace(row, mask=None) for row in rows]
    recipe, shipped_bundle = (
        load_recipe(str(site / "tiny.toml")).model_copy(update={"seed": 2027}),
        load_bundle(),
    )
    with pytest.raises(TableError, match="no gradable photographs"):
        train(recipe, unmasked, out, CPU, QUIET, stage_2=shipped_bundle, teacher=shipped_bundle)
    assert (out / "segmenter.safetensors").exists()
    assert not (out / "manifest.json").exists()
    taught = json.loads((tmp_path / "b.work/outlines.json").read_text())
    assert set(taught) == {row.path.name for row in rows if row.split(2027) == "train"}


@pytest.mark.parametrize("use", ["stage_2", "teacher"])
def test_a_stage_2_is_kept_or_trained_further_only_with_its_own_split(use, tmp_path):
    recipe = load_recipe("small").model_copy(update={"seed": 1})
    with pytest.raises(ConfigError, match="seed must be 2027"):
        train(recipe, [], tmp_path / "b", CPU, QUIET, **{use: load_bundle()})


def test_stage_1_goes_on_from_its_teacher_and_leaves_the_frozen_blocks_alone(site, tmp_path):
    recipe, teacher = load_recipe("small"), load_bundle()
    brief = recipe.segmenter.model_copy(update={"steps": 1, "batch": 2, "pretrained": False})
    lessons = prepare_lessons(read_photos(site / "photos.csv")[:1], {}, {}, tmp_path, QUIET)
    train_segmenter(
        lessons, recipe.model_copy(update={"segmenter": brief}), tmp_path, tmp_path, QUIET, teacher
    )
    before, after = (load_file(folder / SEGMENTER) for folder in (teacher.folder, tmp_path))
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert "pose.weight" in moved
    assert not any(
        name.startswith(("encoder.conv_stem", "encoder.bn1", "encoder.blocks.1.")) for name in moved
    )
    assert after["pose.weight"] == pytest.approx(before["pose.weight"], abs=0.005)


def test_an_example_keeps_its_answers_true_when_turned_and_mirrored(site, tmp_path):
    [lesson] = prepare_lessons(read_photos(site / "photos.csv")[:1], {}, {}, tmp_path, QUIET)
    assert lesson.eye is Eye.LEFT  # From where its disc lies.
    field = lesson.whole.square
    for angle, mirrored in product((0, 1, 2.5, 4), (False, True)):
        example = example_of(lesson, lesson.whole, replace(field, angle=angle), 160)
        if mirrored:
            example.mirror()
        rows, columns = np.nonzero(example.masks[..., DISC] > 127)
        assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx(
            (example.disc.x, example.disc.y), abs=0.5
        )
        upright = cut(example.view, Square(80, 80, 160, example.up), 160)
        as_left_eye = upright[:, ::-1] if example.eye is Eye.RIGHT else upright
        assert np.abs(as_left_eye.astype(int) - lesson.whole.cut(field, 160)).mean() < 2
