"""What a loaded network is, on any device."""

from collections.abc import Callable, Sequence

import numpy as np

from retigon_node.images import Floats
from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec

NetworkSpec = SegmenterSpec | ClassifierSpec
Outputs = dict[str, Floats]
"""A network's outputs by name, each with a row for each view."""
Forward = Callable[[Floats], Outputs]
"""Takes a batch of standardised views. It may be called from any thread."""

CUDA_BATCH = 32


def joined(batches: Sequence[Outputs]) -> Outputs:
    """The outputs of several batches, as those of one."""
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def graph_file(spec: NetworkSpec) -> str:
    """The name of the network's graph, which lies beside its weights."""
    return spec.file.replace(".safetensors", ".graph.npz")
