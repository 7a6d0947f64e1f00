"""Loads networks on a device, and proves each on a known picture. Torch is imported only for CUDA."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from platform import machine
from typing import Literal

import numpy as np

from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model.blueprint import Blueprint, find_blueprint
from retigon_node.model.bundle import checksum, load_bundle
from retigon_node.model.device import Wanted, choose_device
from retigon_node.model.forward import CUDA_BATCH, Forward, NetworkSpec, Outputs

__all__ = ["Forward", "Runtime", "open_runtime"]

EXACT_TOLERANCE = 0.005
REDUCED_TOLERANCE = 0.1
"""For each output: the error's root mean square, over the answer's own or over 1, whichever is larger."""


def _prove(forward: Forward, view: Floats, answer: Outputs, tolerance: float, batch: int = 1) -> None:
    for size in sorted({1, batch}):
        outputs = forward(np.repeat(view, size, axis=0))
        for name, expected in answer.items():
            scale = max(1.0, float(np.sqrt(np.square(expected).mean())))
            error = float(np.sqrt(np.square(outputs[name] - expected).mean())) / scale
            if not error <= tolerance:  # Also when it is not a number.
                raise DeviceError(f"It grades the known picture wrongly ({name} is off by {error:.1%}).")


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: Literal["cpu", "cuda"]
    threads: int = 0
    """On a CPU; 0 is all cores."""
    float32: bool = False
    concerns: list[str] = field(default_factory=list, compare=False)
    """A sentence for each thing that failed its check, and was replaced by something slower."""
    _loaded: dict[tuple[NetworkSpec, str], Forward] = field(default_factory=dict, compare=False, repr=False)

    @property
    def batch(self) -> int:
        """How many photographs are worth grading together. A CPU gains nothing from more than one."""
        return CUDA_BATCH if self.device == "cuda" else 1

    def load(self, folder: Path, spec: NetworkSpec) -> Forward:
        """A network that has given the right answer for the known picture, or else `DeviceError`.

        Reduced precision that gives a wrong one is replaced by float32, and noted in `concerns`.
        Bundles with the same weights, as calibrated ones have, share one network.
        """
        weights = checksum(folder / spec.file)
        if (spec, weights) not in self._loaded:
            self._loaded[spec, weights] = self._proven(folder, spec, find_blueprint(folder, spec, weights))
        return self._loaded[spec, weights]

    def _proven(self, folder: Path, spec: NetworkSpec, blueprint: Blueprint) -> Forward:
        view, answer, doubt = blueprint.view, blueprint.answer, None
        if self.device == "cuda" and not answer:  # A site's own weights in format 1.
            answer = Runtime(device="cpu", float32=True).load(folder, spec)(view)
        if self._may_reduce(blueprint):
            try:
                forward = self._open(folder, spec, blueprint, reduced=True)
                _prove(forward, view, answer, REDUCED_TOLERANCE, self.batch)
            except DeviceError as error:
                doubt = f"{spec.file} runs in float32, which is slower: reduced precision failed. {error}"
            else:
                return forward
        forward = self._open(folder, spec, blueprint, reduced=False)
        _prove(forward, view, answer, EXACT_TOLERANCE, self.batch)
        if doubt:
            self.concerns.append(doubt)
        return forward

    def _may_reduce(self, blueprint: Blueprint) -> bool:
        # Only on x86 has int8 been measured.
        has_int8 = bool(blueprint.scales) and machine() == "x86_64"
        return not self.float32 and (self.device == "cuda" or has_int8)

    def _open(self, folder: Path, spec: NetworkSpec, blueprint: Blueprint, *, reduced: bool) -> Forward:
        if self.device == "cpu":
            from retigon_node.model.graph import load_graph

            return load_graph(blueprint, folder / spec.file, threads=self.threads, reduced=reduced)
        try:
            from retigon_node.model.cuda import load_cuda
        except (ImportError, OSError, RuntimeError) as error:
            raise DeviceError(f"torch or a library built on it cannot be loaded ({error}).") from error
        return load_cuda(folder, spec, half=reduced)


def open_runtime(
    wanted: Wanted, bundles: Iterable[Path | None] = (None,), *, threads: int = 0, float32: bool = False
) -> Runtime:
    """A runtime on which every network of these bundles is loaded and proven. None is the shipped bundle.

    If the GPU fails, `auto` takes the CPU and says why in `concerns`; `cuda` raises `DeviceError`.
    """
    verified = [load_bundle(folder) for folder in bundles]

    def loaded_on(device: Literal["cpu", "cuda"], concerns: list[str]) -> Runtime:
        runtime = Runtime(device=device, threads=threads, float32=float32, concerns=concerns)
        with ThreadPoolExecutor() as pool:
            for bundle in verified:
                stages = (bundle.manifest.segmenter, bundle.manifest.classifier)
                list(pool.map(partial(runtime.load, bundle.folder), stages))
        return runtime

    concerns = []
    if choose_device(wanted) == "cuda":
        try:
            return loaded_on("cuda", [])
        except DeviceError as error:
            cause = (
                f"{error} Check the driver with nvidia-smi, and that this build of torch supports the GPU."
            )
            if wanted == "cuda":
                raise DeviceError(
                    f"The device is set to cuda, but the GPU cannot be used. {cause}"
                ) from error
            concerns.append(f"Grading on the CPU, because the GPU cannot be used. {cause}")
    try:
        return loaded_on("cpu", concerns)
    except DeviceError as error:
        raise DeviceError(f"The CPU cannot run the model. {error}") from error
