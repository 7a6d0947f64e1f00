"""The CUDA runtime. The networks are so small that launching their kernels takes longer than running them,
so each batch size is recorded once as a CUDA graph, and replayed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model.forward import CUDA_BATCH, Forward, NetworkSpec, Outputs, joined
from retigon_node.model.networks import load_network

WARM_UP_RUNS = 3

_in_use = threading.Lock()
"""While a graph is being recorded, no other thread may touch the GPU."""


@contextmanager
def _on_device() -> Iterator[None]:
    try:
        with _in_use, torch.no_grad():
            yield
    # Torch's classes for every CUDA fault, running out of memory included, and for a build without CUDA.
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise DeviceError(f"The GPU failed: {cause}.") from error


class Replay:
    """One batch size: its graph, and pinned buffers on either side."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], *, half: bool) -> None:
        self.staged = torch.zeros(shape, pin_memory=True)
        self.views = self.staged.cuda()

        def forward() -> dict[str, Tensor]:
            # Autocast keeps norms and residual sums in float32, where DINOv2's large activations fit.
            with (
                torch.autocast("cuda", torch.float16, enabled=half, cache_enabled=False),
                torch.backends.cudnn.flags(enabled=True, allow_tf32=half),
            ):
                outputs = network(self.views.contiguous(memory_format=torch.channels_last))
                return {name: output.float().contiguous() for name, output in outputs.items()}

        aside = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(WARM_UP_RUNS):
                forward()
        torch.cuda.current_stream().wait_stream(aside)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = forward()
        self.fetched = {
            name: torch.empty(value.shape, pin_memory=True) for name, value in self.outputs.items()
        }

    def run(self, views: Floats) -> Outputs:
        self.staged.numpy()[: len(views)] = views
        self.views.copy_(self.staged, non_blocking=True)
        self.graph.replay()
        for name, host in self.fetched.items():
            host.copy_(self.outputs[name], non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return {name: host.numpy()[: len(views)].copy() for name, host in self.fetched.items()}


def load_cuda(folder: Path, spec: NetworkSpec, *, half: bool) -> Forward:
    """Loading, and each call of the result, raise `DeviceError` for any fault of the GPU."""
    network = load_network(folder, spec)
    if half:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.half()  # As the bundle stores them. Autocast would convert them in every replay.
    with _on_device():
        network.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cache
    def replay(power_of_two: int) -> Replay:
        return Replay(network, (2**power_of_two, 3, spec.size, spec.size), half=half)

    def forward(views: Floats) -> Outputs:
        batches = (views[start : start + CUDA_BATCH] for start in range(0, len(views), CUDA_BATCH))
        with _on_device():
            return joined([replay((len(batch) - 1).bit_length()).run(batch) for batch in batches])

    return forward
