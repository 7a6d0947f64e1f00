"""The CUDA runtime. The networks are so small that launching their kernels takes longer than running them,
so each batch size is recorded once as a CUDA graph, and replayed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec
from retigon_node.model.networks import load_network
from retigon_node.model.runtime import CUDA_BATCH, Forward

WARM_UP_RUNS = 3


@contextmanager
def _on_device() -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except RuntimeError as error:  # Torch's class for every CUDA fault, running out of memory included.
        raise DeviceError(f"The GPU failed: {str(error).partition(chr(10))[0][:200]}") from error


class Replay:
    """One batch size: its graph, and pinned buffers on either side."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], *, half: bool) -> None:
        self.staged = torch.zeros(shape, pin_memory=True)
        self.views = self.staged.cuda()

        def forward() -> list[Tensor]:
            # Autocast keeps norms and residual sums in float32, where DINOv2's large activations fit.
            with torch.autocast("cuda", torch.float16, enabled=half, cache_enabled=False):
                return [output.float() for output in network(self.views)]

        aside = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(WARM_UP_RUNS):
                forward()
        torch.cuda.current_stream().wait_stream(aside)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = forward()
        self.fetched = [torch.empty(output.shape, pin_memory=True) for output in self.outputs]

    def run(self, views: Floats) -> list[Floats]:
        self.staged.numpy()[: len(views)] = views
        self.views.copy_(self.staged, non_blocking=True)
        self.graph.replay()
        for host, output in zip(self.fetched, self.outputs, strict=True):
            host.copy_(output, non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return [host.numpy()[: len(views)].copy() for host in self.fetched]


def load_cuda(folder: Path, spec: SegmenterSpec | ClassifierSpec, *, half: bool) -> Forward:
    with _on_device():
        network = load_network(folder, spec).cuda()

    @cache
    def replay(power_of_two: int) -> Replay:
        return Replay(network, (2**power_of_two, 3, spec.size, spec.size), half=half)

    def forward(views: Floats) -> tuple[Floats, Floats]:
        batches = (views[start : start + CUDA_BATCH] for start in range(0, len(views), CUDA_BATCH))
        with _on_device():
            results = [replay((len(batch) - 1).bit_length()).run(batch) for batch in batches]
        first, second = zip(*results, strict=True)
        return np.concatenate(first), np.concatenate(second)

    return forward
