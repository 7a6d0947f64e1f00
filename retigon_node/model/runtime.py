"""Loads a network on the chosen device. Torch is imported only for CUDA."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from retigon_node.images import Floats
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec

Forward = Callable[[Floats], tuple[Floats, Floats]]
"""A batch of standardised views to the network's two outputs."""

CUDA_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: Literal["cpu", "cuda"]
    threads: int = 0
    """On a CPU; 0 is all cores."""
    float32: bool = False

    @property
    def batch(self) -> int:
        """How many photographs are worth grading together. A CPU gains nothing from more than one."""
        return CUDA_BATCH if self.device == "cuda" else 1

    def load(self, folder: Path, spec: SegmenterSpec | ClassifierSpec) -> Forward:
        if self.device == "cuda":
            from retigon_node.model.cuda import load_cuda

            return load_cuda(folder, spec, half=not self.float32)
        from retigon_node.model.graph import load_graph

        # In bfloat16, stage 1 shifts the crop enough to move 2% of probabilities by over 0.03.
        float32 = self.float32 or isinstance(spec, SegmenterSpec)
        return load_graph(folder, spec, threads=self.threads, float32=float32)
