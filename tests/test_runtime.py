"""The graphs, the known picture, and the choice of device."""

import platform
import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from retigon_node.errors import BundleError, DeviceError
from retigon_node.model import blueprint, device, int8, networks
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec, checksum, load_bundle
from retigon_node.model.forward import graph_file
from retigon_node.model.runtime import Runtime, open_runtime
from retigon_node.shipped import shipped
from tests.rig.basics import run
from tests.rig.eager import Eager

SHIPPED = load_bundle()
STAGE_2 = SHIPPED.manifest.classifier
FORMAT_1 = (
    SegmenterSpec(encoder="tu-mobilenetv2_100", decoder_channels=(96, 64, 32, 16, 8), size=160, span=2),
    ClassifierSpec(backbone="vit_small_patch14_reg4_dinov2.lvd142m", size=168, detail=120, span=2),
    ClassifierSpec(backbone="vit_base_patch16_224.augreg2_in21k_ft_in1k", size=224, detail=120, span=2),
)
TINY = ClassifierSpec(backbone="test_vit", size=32, detail=32, span=2)
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU fails")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 is used only on x86")


def known(spec=STAGE_2):
    return blueprint.find_blueprint(SHIPPED.folder, spec, checksum(SHIPPED.folder / spec.file))


def with_graph(folder, changed):
    shutil.copyfile(SHIPPED.folder / STAGE_2.file, folder / STAGE_2.file)
    changed.write(folder / graph_file(STAGE_2))
    return folder


def random_weights(folder, spec):
    torch.manual_seed(0)
    is_stage_1 = isinstance(spec, SegmenterSpec)
    weights = (networks.Segmenter if is_stage_1 else networks.Classifier)(spec).state_dict()
    for name, values in weights.items():
        if name == "head.weight" or "running_" in name:  # They start as constants, which would hide a mix-up.
            values += 0.2 * torch.rand_like(values)
    networks.save_weights(weights, folder / spec.file)


def assert_runs_as_torch_does(folder, spec):
    views = np.random.default_rng(0).normal(size=(1, 3, spec.size, spec.size)).astype(np.float32)
    expected, outputs = (
        Eager().load(folder, spec)(views),
        Runtime(device="cpu", threads=1).load(folder, spec)(views),
    )
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        assert np.abs(values).max() > 0.01
        np.testing.assert_allclose(outputs[name], values, atol=1e-3 * np.abs(values).max())


@pytest.fixture
def light(monkeypatch):
    """An installation without torch."""
    monkeypatch.setattr(blueprint, "has_torch", lambda: False)
    monkeypatch.setattr(device, "has_torch", lambda: False)


@pytest.fixture
def gpu(monkeypatch):
    """The driver offers one. Torch then finds that it cannot use it."""
    monkeypatch.setattr(device, "_driver", object)


@pytest.mark.parametrize("spec", FORMAT_1, ids=["stage 1", "small", "paper"])
def test_a_sites_own_weights_in_format_1_run_without_torch(light, tmp_path, spec):
    random_weights(tmp_path, spec)
    assert_runs_as_torch_does(tmp_path, spec)


def test_another_architecture_is_exported_once_and_again_if_that_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    random_weights(tmp_path, TINY)
    weights = checksum(tmp_path / TINY.file)
    cached = blueprint.cached_file(TINY, weights)
    cached.parent.mkdir(parents=True)
    cached.write_bytes(b"\xff junk")
    assert_runs_as_torch_does(tmp_path, TINY)
    monkeypatch.setattr(blueprint, "has_torch", lambda: False)
    assert blueprint.find_blueprint(tmp_path, TINY, weights).answer
    cached.unlink()
    with pytest.raises(BundleError, match=r"pip install .*\[train\]"):
        blueprint.find_blueprint(tmp_path, TINY, weights)


@pytest.mark.parametrize("spec", [SHIPPED.manifest.segmenter, STAGE_2], ids=["stage 1", "stage 2"])
def test_the_shipped_known_answers_are_torchs(spec):
    graph = known(spec)
    answer = Eager().load(SHIPPED.folder, spec)(graph.view)
    assert list(graph.answer) == list(answer)
    for name, values in answer.items():
        np.testing.assert_allclose(graph.answer[name], values, atol=2e-3)


@on_x86
def test_int8_is_used_and_answers_alike_from_any_thread():
    runtime, graph = Runtime(device="cpu", threads=1), known()
    forward, views = runtime.load(SHIPPED.folder, STAGE_2), [graph.view, graph.view[..., ::-1].copy()] * 2
    alone = [forward(view)["evidence"].mean() for view in views]
    assert 1e-5 < abs(alone[0] - graph.answer["evidence"].mean()) < 0.1
    with ThreadPoolExecutor(4) as pool:
        assert [outputs["evidence"].mean() for outputs in pool.map(forward, views)] == alone


@given(st.integers(0, 2**32), st.floats(0, 3))
def test_no_pair_of_int8_products_can_overflow(seed, tail):
    rng = np.random.default_rng(seed)
    weights = (rng.normal(size=(8, 32)) * rng.lognormal(0, tail, (8, 32))).astype(np.float32)
    levels = np.rint(weights / int8.unit_of(weights)[:, None]).reshape(8, 16, 2)
    assert np.abs(levels).max() <= 127
    for same_sign in (levels.clip(min=0), levels.clip(max=0)):
        assert int8.LEVELS * np.abs(same_sign.sum(axis=2)).max() < 2**15


@on_x86
def test_reduced_precision_that_answers_wrongly_gives_way_to_float32(tmp_path):
    graph = known()
    saturating = {name: rows * np.float32([[1], [0.3], [1]]) for name, rows in graph.scales.items()}
    runtime = Runtime(device="cpu", threads=1)
    forward = runtime.load(with_graph(tmp_path, replace(graph, scales=saturating)), STAGE_2)
    np.testing.assert_allclose(forward(graph.view)["evidence"], graph.answer["evidence"], atol=2e-3)
    [concern] = runtime.concerns
    assert "runs in float32" in concern
    assert "known picture" in concern


@pytest.mark.parametrize("error", [0.5, np.nan])
def test_a_device_that_answers_wrongly_in_float32_grades_nothing(tmp_path, error):
    graph = known()
    wrong = replace(graph, answer=graph.answer | {"evidence": graph.answer["evidence"] + error})
    with pytest.raises(DeviceError, match="known picture wrongly"):
        Runtime(device="cpu", threads=1, float32=True).load(with_graph(tmp_path, wrong), STAGE_2)


@pytest.mark.parametrize("place", [0, 0.3, 0.6, 1])
def test_a_damaged_graph_is_named(tmp_path, place):
    known().write(file := tmp_path / "classifier.graph.npz")
    data = file.read_bytes()
    at = int(place * (len(data) - 64))
    file.write_bytes(data[:at] + bytes(64) + data[at + 64 :])
    with pytest.raises(BundleError, match=r"classifier\.graph\.npz"):
        blueprint.read_blueprint(file)


@without_a_gpu
def test_with_a_gpu_that_fails_auto_takes_the_cpu_and_cuda_stops(gpu):
    runtime = open_runtime("auto", threads=1)
    assert runtime.device == "cpu"
    [concern] = runtime.concerns
    assert concern.startswith("Grading on the CPU, because the GPU cannot be used. The GPU failed: ")
    with pytest.raises(DeviceError, match=r"set to cuda, but the GPU cannot be used\. The GPU failed: "):
        open_runtime("cuda")


def test_a_gpu_without_the_extra_is_named_with_the_command(gpu, light):
    assert f"{sys.executable} -m pip install" in device.idle_gpu("auto")
    assert device.idle_gpu("cpu") is None
    assert device.choose_device("auto") == "cpu"
    with pytest.raises(DeviceError, match=r"\[cuda\]"):
        device.choose_device("cuda")


@pytest.mark.parametrize(
    ("kind", "cpu_max", "memory_max", "video", "plan"),
    [
        ("cuda", "max 100000", "max", 80e9, (8, 8)),
        ("cuda", "400000 100000", "max", 80e9, (2, 2)),
        ("cuda", "max 100000", "8000000000", 80e9, (2, 8)),
        ("cuda", "max 100000", "max", 3e9, (1, 8)),
        ("cuda", "max 100000", "1000000000", 0, (1, 8)),
        ("cpu", "max 100000", "max", 0, (2, 8)),
        ("cpu", "150000 100000", "max", 0, (2, 1)),
        ("cpu", "50000 100000", "max", 0, (1, 1)),
    ],
)
def test_workers_fit_the_quota_and_both_memories(
    tmp_path, monkeypatch, kind, cpu_max, memory_max, video, plan
):
    (tmp_path / "cpu.max").write_text(cpu_max)
    (tmp_path / "memory.max").write_text(memory_max)
    monkeypatch.setattr(device, "CGROUPS", tmp_path)
    monkeypatch.setattr(device, "free_video_memory", lambda: video)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr("os.sysconf", lambda _: 2**19)
    assert device.plan_workers(kind) == plan
    assert device.plan_workers(kind, 3)[0] == 3


def test_only_the_extras_bring_torch():
    project = tomllib.loads(shipped("pyproject.toml").read_text())["project"]
    heavy = ("torch", "timm", "segmentation")
    assert not [name for name in project["dependencies"] if name.startswith(heavy)]
    assert all(
        any(name.startswith(one) for name in project["optional-dependencies"]["cuda"]) for one in heavy
    )


def test_all_but_training_imports_without_torch_or_the_developers_packages():
    script = """
import importlib, pkgutil, sys, retigon_node
class Light:
    def find_spec(name, *_):
        if name in "torch timm segmentation_models_pytorch sklearn highdicom dicomweb_client psutil".split():
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Light)
for module in pkgutil.walk_packages(retigon_node.__path__, "retigon_node."):
    try:
        importlib.import_module(module.name)
    except ImportError:
        print(module.name.removeprefix("retigon_node."))
"""
    failed = {
        name for name in run(sys.executable, "-c", script).stdout.split() if not name.startswith("training.")
    }
    assert failed == {"model.cuda", "model.export", "model.eye_network", "model.networks"}
