"""A subprocess that turns one torch network into an OpenVINO graph: FOLDER SPEC_JSON GRAPH."""

import sys
from pathlib import Path

import torch
from pydantic import TypeAdapter

from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec
from retigon_node.model.networks import load_network
from retigon_node.model.quiet_openvino import openvino


def main(folder: str, spec_json: str, graph: str) -> None:
    spec: SegmenterSpec | ClassifierSpec = TypeAdapter(SegmenterSpec | ClassifierSpec).validate_json(
        spec_json
    )
    example = torch.zeros(1, 3, spec.size, spec.size)
    program = torch.export.export(load_network(Path(folder), spec), (example,))
    # Weights are float16 in the bundle, so storing them so loses nothing.
    openvino.save_model(openvino.convert_model(program, input=[example.shape]), graph, compress_to_fp16=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
