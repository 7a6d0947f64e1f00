"""Makes a network's graph file from its torch definition.

`python -m retigon_node.model.export FOLDER` adds the graph files to a bundle that has none.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from skimage import data
from torch import Tensor, nn

from retigon_node.images import Floats
from retigon_node.model.blueprint import Blueprint
from retigon_node.model.bundle import checksum, load_bundle
from retigon_node.model.forward import NetworkSpec, graph_file
from retigon_node.model.graph import load_graph
from retigon_node.model.int8 import scales_for
from retigon_node.model.networks import load_network
from retigon_node.model.quiet_openvino import openvino
from retigon_node.model.views import Square, cut, standardise

SAMPLE_DISC = Square(225, 640, 360)
NARROWEST_INT8 = 64
"""Layers with fewer outputs are heads: cheap, and nothing after them averages their error away."""
FIRST_BLOCK = "blocks.0."
"""It stays in float32: in int8 it would cause more error than all the later blocks together."""
INT8_LOGIT_ERROR = 0.027
"""Root mean square. At 0.032, more than one probability in a hundred moves by over 0.03."""
HEADROOMS = (1.05, 1.1, 1.15, 1.2, 1.25)
"""Some tokens are the same in every photograph, so their rounding is a bias. Each headroom has another."""


class _Weightless(nn.Module):
    """A network that takes its weights as inputs. Folding batch norm is left to the graph's compiler."""

    def __init__(self, network: nn.Module, weights: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.call = partial(torch.func.functional_call, network)
        self.weights, self.outputs = weights, outputs

    def forward(self, view: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        named = self.call(dict(zip(self.weights, weights, strict=True)), (view,))
        return tuple(named[name] for name in self.outputs)


def _graph(network: nn.Module, view: Tensor, outputs: list[str]) -> tuple[bytes, bytes]:
    weights = {name: value for name, value in network.state_dict().items() if value.is_floating_point()}
    inputs = (view, *weights.values())
    program = torch.export.export(_Weightless(network, list(weights), outputs), inputs)
    graph = openvino.convert_model(program, input=[tensor.shape for tensor in inputs])
    for parameter, name in zip(graph.get_parameters(), ["view", *weights], strict=True):
        parameter.set_friendly_name(name)
    for output, name in zip(graph.outputs, outputs, strict=True):
        output.set_names({name})
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "graph.xml")
        openvino.save_model(graph, file, compress_to_fp16=False)
        return file.read_bytes(), file.with_suffix(".bin").read_bytes()


def _candidate_scales(network: nn.Module, views: Floats) -> list[dict[str, Floats]]:
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and layer.out_features >= NARROWEST_INT8 and FIRST_BLOCK not in name
    }
    seen: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers.values()}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0][0]
        seen[layer].append(torch.stack([tokens.amin(0), tokens.amax(0), tokens.mean(0), tokens.var(0)]))

    for layer in layers.values():
        layer.register_forward_pre_hook(note)
    for view in views:
        network(torch.from_numpy(view[None]))
    candidates: list[dict[str, Floats]] = [{} for _ in HEADROOMS]
    for name, layer in layers.items():
        lowest, highest, mean, variance = torch.stack(seen[layer], dim=1).numpy()
        overall = np.stack([lowest.min(0), highest.max(0), mean.mean(0), variance.mean(0)])
        for scales, headroom in zip(candidates, HEADROOMS, strict=True):
            scales[f"{name}.weight"] = scales_for(layer.weight.numpy(), overall, headroom)
    return candidates


def _logits(blueprint: Blueprint, weights: Path, views: Floats) -> Floats:
    evidence = load_graph(blueprint, weights, threads=0, reduced=True)(views)["evidence"]
    return np.asarray(evidence.mean(axis=1))


def make_blueprint(folder: Path, spec: NetworkSpec, views: Floats | None = None) -> Blueprint:
    """For the trained network in `folder`.

    `views` are stage 2's inputs for a sample of training photographs. Three quarters of them give several
    sets of int8 scales. The rest choose the set that scores most like float32; none, if it is too far off.
    """
    network, weights = load_network(folder, spec), folder / spec.file
    view = standardise(cut(data.retina(), SAMPLE_DISC, spec.size))[None]
    view = view.astype(np.float16).astype(np.float32)  # As it will be stored.
    answer = {name: output.numpy() for name, output in network(torch.from_numpy(view)).items()}
    graph, constants = _graph(network, torch.from_numpy(view), list(answer))
    exact = Blueprint(graph=graph, constants=constants, view=view, weights=checksum(weights), answer=answer)
    if views is None:
        return exact
    for_scales, for_checking = np.split(views, [len(views) * 3 // 4])
    candidates = [replace(exact, scales=scales) for scales in _candidate_scales(network, for_scales)]
    expected = _logits(exact, weights, for_checking)
    errors = [np.sqrt(np.square(_logits(one, weights, for_checking) - expected).mean()) for one in candidates]
    return candidates[np.argmin(errors)] if min(errors) <= INT8_LOGIT_ERROR else exact


def write_graph(folder: Path, spec: NetworkSpec, views: Floats | None = None) -> None:
    """Put the network's graph file beside its weights. `views` are as for `make_blueprint`."""
    make_blueprint(folder, spec, views).write(folder / graph_file(spec))


def main(folder: str, spec_json: str | None = None, out: str = "") -> None:
    """Both graphs of a bundle; or, for a runtime that found none, one network's, to the file `out`."""
    if spec_json:
        spec: NetworkSpec = TypeAdapter(NetworkSpec).validate_json(spec_json)
        make_blueprint(Path(folder), spec).write(Path(out))
        return
    bundle = load_bundle(Path(folder))
    for spec in (bundle.manifest.segmenter, bundle.manifest.classifier):
        if not (bundle.folder / graph_file(spec)).exists():
            write_graph(bundle.folder, spec)


if __name__ == "__main__":
    main(*sys.argv[1:])
