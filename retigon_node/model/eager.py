"""Runs a network in torch itself: the CUDA runtime, and the reference that the CPU graphs are held to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec
from retigon_node.model.networks import load_network
from retigon_node.model.runtime import Forward


@contextmanager
def _device_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Torch's class for every CUDA fault, running out of memory included.
        raise DeviceError(f"The GPU failed: {str(error).partition(chr(10))[0][:200]}") from error


def load_eager(folder: Path, spec: SegmenterSpec | ClassifierSpec, device: str, *, half: bool) -> Forward:
    with _device_errors():
        network = load_network(folder, spec).to(device)

    def forward(views: Floats) -> tuple[Floats, Floats]:
        # Autocast keeps norms and residual sums in float32, where DINOv2's large activations fit.
        with _device_errors(), torch.inference_mode(), torch.autocast(device, torch.float16, enabled=half):
            first, second = network(torch.from_numpy(views).to(device))
            return first.float().cpu().numpy(), second.float().cpu().numpy()

    return forward
