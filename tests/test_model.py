import io
import json
import shutil
import sys
from bisect import bisect
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from skimage import data

from retigon_node.errors import BundleError
from retigon_node.findings import OperatingPoint, Outcome
from retigon_node.images import decode
from retigon_node.model import bundle
from retigon_node.model.decision import DOUBTS, UNFAMILIAR, centred_entropy, decide, doubt_about, review_band
from retigon_node.model.gate import Fault
from retigon_node.model.networks import load_network
from retigon_node.model.outputs import Sign
from retigon_node.model.pipeline import Model, Reading, Score
from retigon_node.model.runtime import Runtime
from retigon_node.model.views import classifier_input, cut
from tests.rig import changes
from tests.rig.basics import run
from tests.rig.eager import Eager
from tests.rig.photographs import jpeg, retina

EYE = retina()


def examine(model, image):
    return model.examine([decode(image)])[0]


def behind_a_cataract(image, left):
    veil = ImageOps.colorize(changes.lit(image), "black", (190, 150, 100))
    return Image.blend(veil, image, left)


def test_the_healthy_eye_is_healthy_and_its_disc_is_where_it_is_seen(model):
    finding = examine(model, EYE)
    assert finding.outcome is Outcome.NO_GLAUCOMA
    assert (finding.disc.x, finding.disc.y) == pytest.approx((225, 640), abs=35)
    assert 130 < finding.disc.diameter < 230
    assert 0.2 < finding.vcdr < 0.6


@pytest.mark.parametrize(
    "change",
    [
        lambda image: ImageOps.scale(image, 0.5),
        lambda image: ImageOps.scale(image, 2),
        ImageOps.mirror,
        lambda image: Image.open(io.BytesIO(jpeg(image, quality=75))),
        lambda image: ImageOps.expand(image, (400, 0)),
        lambda image: image.filter(ImageFilter.UnsharpMask(3, 150, 0)),
    ],
    ids=["half", "double", "mirrored", "JPEG 75", "wide margins", "sharpened"],
)
def test_what_is_not_the_eye_hardly_moves_the_probability(model, change):
    assert examine(model, change(EYE)).probability == pytest.approx(examine(model, EYE).probability, abs=0.04)


@pytest.mark.parametrize(
    ("spoil", "faults"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(10)), {Fault.BLURRED}),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.1), {Fault.DARK}),
        (lambda image: ImageEnhance.Brightness(image).enhance(3), {Fault.OVEREXPOSED}),
        (lambda image: image.resize((160, 160), Image.Resampling.LANCZOS), {Fault.TOO_SMALL}),
        (lambda image: image.crop((235, 100, 1411, 1300)), {Fault.CUT_OFF, Fault.NO_DISC}),
        (lambda image: image.crop((450, 250, 1300, 1100)), {Fault.NO_DISC}),
        (lambda image: image.convert("L"), {Fault.WRONG_COLOURS}),
        (changes.without_blue, {Fault.WRONG_COLOURS}),
        (lambda image: Image.open(io.BytesIO(jpeg(changes.without_blue(image)))), {Fault.WRONG_COLOURS}),
        (changes.amber, {Fault.WRONG_COLOURS}),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.02), {Fault.DARK}),
        (lambda image: behind_a_cataract(image, 0.04), {Fault.HAZY}),
        (changes.wide_field, {Fault.TOO_WIDE}),
    ],
    ids=[
        *("blurred", "dark", "overexposed", "small", "cut off", "no disc", "grey", "no blue"),
        *("no blue, compressed", "amber", "nearly black", "cataract", "wide field"),
    ],
)
def test_the_gate_says_what_the_photographer_should_do(model, spoil, faults):
    finding = examine(model, spoil(EYE))
    assert (finding.outcome, finding.probability) == (Outcome.UNGRADABLE, None)
    assert finding.reason in faults


@pytest.mark.parametrize("surround", ["on white", "on dark blue", "on a printed page"])
def test_a_failed_photograph_on_a_surround_is_not_declined(model, surround):
    failed = changes.HARMLESS[surround](behind_a_cataract(retina(600), 0.04))
    assert examine(model, failed).outcome is Outcome.UNGRADABLE


def test_a_colour_map_is_known_despite_glare_and_compression(model):
    glaring = EYE.copy()
    for place in range(500, 1200, 60):
        ImageDraw.Draw(glaring).line((place, 400, place, 1000), "white", 25)
    assert examine(model, Image.open(io.BytesIO(jpeg(changes.amber(glaring))))).reason == Fault.WRONG_COLOURS


@pytest.mark.parametrize("side", ["nasal", "temporal", "upper", "lower"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_only_the_nasal_rim_may_be_trimmed(model, side, mirrored):
    disc = examine(model, EYE).disc
    toward = {"nasal": (-1, 0), "temporal": (1, 0), "upper": (0, -1), "lower": (0, 1)}[side]
    radius, stop = 3.3 * disc.diameter, Image.new("L", EYE.size)
    centre = np.array((disc.x, disc.y)) - np.multiply(toward, radius - 0.33 * disc.diameter)
    ImageDraw.Draw(stop).circle(centre.tolist(), radius, 255)
    image = Image.composite(EYE, Image.new("RGB", EYE.size), stop)
    finding = examine(model, ImageOps.mirror(image) if mirrored else image)
    assert finding.outcome is (Outcome.NO_GLAUCOMA if side == "nasal" else Outcome.UNGRADABLE)


def test_a_field_that_is_half_washed_out_is_not_taken_for_a_surround(model):
    washed = behind_a_cataract(EYE, 0.04)
    washed.paste((255, 255, 235), mask=changes.lit(EYE).crop((600, 0, 600 + EYE.width, EYE.height)))
    [reading] = model.networks.read([decode(Image.composite(washed, EYE, changes.lit(EYE)))])
    assert not reading.located.framed
    assert model.judge(reading, 1).outcome is Outcome.UNGRADABLE


def test_an_eye_with_rings_drawn_in_gets_no_verdict(model):
    assert examine(model, changes.with_rings(EYE, examine(model, EYE).disc)).reason == Fault.DRAWN_ON


@pytest.mark.parametrize("name", ["coffee", "chelsea", "logo", "text"])
def test_a_picture_of_something_else_is_declined(model, name):
    assert examine(model, Image.fromarray(getattr(data, name)())).outcome is Outcome.DECLINED


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 2**32))
def test_noise_of_any_size_gets_no_score(model, rows, columns, seed):
    noise = np.random.default_rng(seed).integers(0, [255, 140, 70], (rows, columns, 3)).astype(np.uint8)
    assert examine(model, Image.fromarray(noise)).probability is None


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_runtime_agrees_with_plain_torch_in_any_batch(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    photos = [decode(image) for image in (EYE.rotate(20), EYE.rotate(-9), EYE)]
    reference = [found.probability for found in Model(bundle.load_bundle(), Eager()).examine(photos)]
    for float32, tolerance in ((True, 0.01), (False, 0.03)):
        model = Model(bundle.load_bundle(), Runtime(device=device, float32=float32))
        together = [found.probability for found in model.examine(photos)]
        assert together == pytest.approx(reference, abs=tolerance)
        assert examine(model, EYE).probability == pytest.approx(together[2], abs=0.005)


def disc_view(model, angle):
    photo, spec = decode(EYE.rotate(angle)), model.manifest.classifier
    [reading] = model.networks.read([photo])
    view = classifier_input(cut(photo.pixels, reading.located.disc.around(spec.span), spec.detail), spec)
    return view, np.abs(model.judge(reading, photo.scale).saliency.evidence)


def test_hiding_the_hottest_patches_moves_the_score_more_than_hiding_random_ones(model):
    rng, hot, random = np.random.default_rng(0), [], []
    for angle in (-15, 0, 15):
        view, heat = disc_view(model, angle)
        cells, count = round(len(heat) ** 0.5), len(heat) // 6
        orders = [np.argsort(-heat), *(rng.permutation(len(heat)) for _ in range(8))]
        shown = [~np.isin(np.arange(len(heat)), order[:count]).reshape(cells, cells) for order in orders]
        hidden = [view * np.kron(mask, np.ones((view.shape[1] // cells,) * 2, np.float32)) for mask in shown]
        whole, *scores = model.networks.classify(np.stack([view, *hidden]))["evidence"].mean(axis=1)
        hot.append(abs(scores[0] - whole))
        random += [abs(score - whole) for score in scores[1:]]
    assert np.mean(hot) > 1.5 * np.mean(random)


def test_saliency_depends_on_the_weights(model):
    view, _ = disc_view(model, 0)
    network = load_network(bundle.DEFAULT_BUNDLE, model.manifest.classifier)
    trained = network(torch.from_numpy(view[None]))["evidence"][0]
    torch.manual_seed(0)
    for weights in network.vit.blocks.parameters():
        weights.copy_(weights.flatten()[torch.randperm(weights.numel())].view_as(weights))
    assert np.corrcoef(trained, model.networks.classify(view[None])["evidence"][0])[0, 1] > 0.95
    assert abs(np.corrcoef(trained, network(torch.from_numpy(view[None]))["evidence"][0])[0, 1]) < 0.5


@given(st.floats(0, 1), st.floats(0.01, 0.99))
def test_uncertainty_peaks_at_the_threshold(probability, threshold):
    assert 0 <= centred_entropy(probability, threshold) <= centred_entropy(threshold, threshold) + 1e-9
    assert centred_entropy(threshold, threshold) == pytest.approx(1)


def test_doubt_is_never_a_verdict(model):
    thresholds = model.manifest.thresholds
    assert decide(thresholds.decision, 1, thresholds)[0] is Outcome.UNCERTAIN
    assert decide(0.0001, thresholds.unfamiliarity * 1.01, thresholds) == (Outcome.UNCERTAIN, UNFAMILIAR)


@given(st.floats(0, 1), st.floats(0.05, 0.95), st.floats(0.5, 0.99), st.sampled_from([None, *DOUBTS]))
def test_the_outcome_follows_from_the_band(model, probability, decision, entropy, doubt):
    thresholds = model.thresholds.model_copy(update={"decision": decision, "entropy": entropy})
    review_from, refer_from = review_band(thresholds, doubt)
    assume(min(abs(probability - review_from), abs(probability - refer_from)) > 1e-6)
    expected = (Outcome.NO_GLAUCOMA, Outcome.UNCERTAIN, Outcome.GLAUCOMA_SUSPECTED)
    assert (
        decide(probability, 1, thresholds, doubt)[0]
        is expected[bisect((review_from, refer_from), probability)]
    )
    assert review_from == review_band(thresholds)[0]


@pytest.mark.parametrize(("sign", "word"), [(Sign.HAZY, "hazy"), (Sign.MYOPIC, "myopic")])
def test_an_eye_that_mimics_glaucoma_is_reviewed_at_a_score_that_refers_another(model, sign, word):
    [reading] = model.networks.read([decode(EYE)])
    plain, evidence = reading.located, np.full_like(reading.result.evidence, 0.5)

    def judged(located):
        return model.judge(
            Reading(located, Score(evidence, reading.result.features, doubt_about(located))), 1
        )

    clear = judged(plain)
    doubted = judged(replace(plain, whole=plain.whole | {sign: 2}, close=plain.close | {sign: 2}))
    assert (clear.outcome, doubted.outcome) == (Outcome.GLAUCOMA_SUSPECTED, Outcome.UNCERTAIN)
    assert word in doubted.reason
    assert clear.band[1] < doubted.probability < doubted.band[1]


def test_an_operating_point_moves_the_band_and_not_the_score():
    runtime = Runtime(device="cpu", threads=1)
    found = [examine(Model(bundle.load_bundle(), runtime, point), EYE) for point in OperatingPoint]
    sensitive, balanced, specific = (
        [finding.band[0], finding.threshold, finding.band[1]] for finding in found
    )
    assert np.less(sensitive, balanced).all()
    assert np.less(balanced, specific).all()
    assert len({(finding.probability, finding.saliency) for finding in found}) == 1


def test_saliency_has_one_scale_and_a_sign(model):
    [reading] = model.networks.read([decode(EYE)])

    def shown(level, peak):
        evidence = np.full_like(reading.result.evidence, level)
        evidence[7] += peak
        return model.judge(
            replace(reading, result=replace(reading.result, evidence=evidence)), 1
        ).saliency.evidence

    assert shown(2, 0.4)[7] == pytest.approx(2 * shown(1.5, 0.2)[7], abs=1)
    assert shown(-2, -0.4)[7] == -shown(2, 0.4)[7] < 0
    assert not any(shown(-2, 0.4))  # Less reassuring than the rest is not suspicious.


def released(path):
    shown = run(
        "git", "-C", Path(__file__).parent, "show", f"410eca5:{path}", check=False, text=False, errors=None
    )
    return shown.stdout or pytest.skip("needs the repository's history")


@pytest.mark.parametrize("stage_2", ["released", "shipped"])
def test_a_bundle_of_format_1_gives_its_results(tmp_path, stage_2):
    """The released stage 2 is too large to keep twice, so it comes from the repository's history."""
    folder = shutil.copytree(Path(__file__).parent / "formats/bundle-1", tmp_path / "bundle")
    manifest = json.loads((folder / bundle.MANIFEST).read_text())
    for name in (bundle.CLASSIFIER, bundle.FAMILIARITY):
        if stage_2 == "released":
            (folder / name).write_bytes(released(f"models/default/{name}"))
        else:
            (folder / name).symlink_to(bundle.DEFAULT_BUNDLE / name)
            manifest["checksums"][name] = bundle.checksum(folder / name)
    (folder / bundle.MANIFEST).write_text(json.dumps(manifest))
    model = Model(bundle.load_bundle(folder), Runtime(device="cpu", threads=1, float32=True))
    if stage_2 == "released":
        expected = (0.1388, 0.6166)  # As release 0.1.0 gave them, like all that follows.
    else:
        in_torch = examine(Model(bundle.load_bundle(folder), Eager()), EYE)
        expected = (in_torch.probability, in_torch.uncertainty)
    said = examine(model, EYE).summary()
    assert said.pop("probability") == pytest.approx(expected[0], abs=0.005)
    assert said.pop("uncertainty") == pytest.approx(expected[1], abs=0.02)
    disc = {"x": 216, "y": 647, "diameter": 205}
    assert said == {
        "outcome": "no_glaucoma",
        "vcdr": 0.45,
        "disc": disc,
        "eye_seen": None,
        "reason": None,
        "model": "2027.1",
    }
    assert examine(model, EYE.filter(ImageFilter.GaussianBlur(10))).reason == Fault.BLURRED
    assert examine(model, EYE.rotate(90)).eye_seen is None


@pytest.mark.parametrize("name", [bundle.MANIFEST, *bundle.FILES, *bundle.GRAPHS])
@pytest.mark.parametrize("damage", ["missing", "changed"])
def test_a_damaged_bundle_is_refused_by_name(tmp_path, name, damage):
    file = shutil.copytree(bundle.DEFAULT_BUNDLE, tmp_path / "bundle") / name
    file.unlink() if damage == "missing" else file.write_bytes(file.read_bytes()[:-5] + b"12345")
    with pytest.raises(BundleError, match=name):
        bundle.load_bundle(tmp_path / "bundle")


def test_the_shipped_bundle_is_small_enough():
    assert sum(file.stat().st_size for file in bundle.DEFAULT_BUNDLE.iterdir()) < 60e6


def test_grading_loads_no_torch_and_no_telemetry_and_calls_no_host(model):
    script = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
from retigon_node.model import bundle, pipeline, runtime
from retigon_node.sample import sample_photo
model = pipeline.Model(bundle.load_bundle(), runtime.Runtime(device="cpu"))
print(model.examine([sample_photo()])[0].outcome)
print([name for name, module in sys.modules.items() if module and name in ("torch", "openvino_telemetry")])
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["no_glaucoma", "[]"]
