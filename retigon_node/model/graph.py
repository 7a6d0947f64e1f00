"""The CPU runtime: OpenVINO, on a graph exported once from the torch definition and then cached."""

import hashlib
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from retigon_node import __version__
from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec, checksum
from retigon_node.model.quiet_openvino import openvino
from retigon_node.model.runtime import Forward


def _exported(folder: Path, spec: SegmenterSpec | ClassifierSpec) -> Path:
    identity = (checksum(folder / spec.file), spec.model_dump_json(), __version__, openvino.__version__)
    cache = user_cache_path("retigon-node") / hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    graph, seal = cache / "graph.xml", cache / "checksum"

    def contents() -> str:
        return checksum(graph) + checksum(graph.with_suffix(".bin"))

    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"):
            # Damaged weights would still run, and give wrong results.
            if not all(path.exists() for path in (seal, graph, graph.with_suffix(".bin"))) or (
                seal.read_text() != contents()
            ):
                _export(folder, spec, graph)
                seal.write_text(contents())
    except OSError as error:
        raise DeviceError(
            f"The model cannot be prepared in {cache} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that this user can write to."
        ) from error
    return graph


def _export(folder: Path, spec: SegmenterSpec | ClassifierSpec, graph: Path) -> None:
    """In a subprocess, so that this one never holds torch."""
    command = [sys.executable, "-P", "-m", "retigon_node.model.export", folder, spec.model_dump_json(), graph]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise DeviceError(f"{folder / spec.file} cannot be prepared for the CPU:\n{result.stderr[-1500:]}")


def load_graph(folder: Path, spec: SegmenterSpec | ClassifierSpec, *, threads: int, float32: bool) -> Forward:
    core = openvino.Core()
    # Only bfloat16 has been measured against float32; ARM's default, float16, has not.
    bfloat16 = not float32 and "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # Several workers would all pin to the first core.
    }
    graph = _exported(folder, spec)
    with graph.with_suffix(".bin").open("rb") as file:
        weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    network = core.read_model(
        graph.read_bytes(), openvino.Tensor(np.frombuffer(weights, np.uint8), shared_memory=True)
    )
    request = core.compile_model(network, "CPU", options).create_infer_request()
    request.infer(np.zeros((1, 3, spec.size, spec.size), np.float32))
    weights.madvise(mmap.MADV_DONTNEED)  # They have been repacked, so the file need not stay in memory.

    def forward(views: Floats) -> tuple[Floats, Floats]:
        first, second = zip(*(request.infer(view[None]).to_tuple() for view in views), strict=True)
        return np.concatenate(first), np.concatenate(second)

    forward.weights = weights  # type: ignore[attr-defined]  # The graph still points into the mapping.
    return forward
