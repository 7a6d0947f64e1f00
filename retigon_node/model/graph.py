"""The CPU runtime: OpenVINO, on a weightless graph whose constants are filled from the bundle's weights."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from retigon_node.errors import DeviceError
from retigon_node.images import Floats
from retigon_node.model import int8
from retigon_node.model.blueprint import Blueprint
from retigon_node.model.forward import Forward, Outputs, joined
from retigon_node.model.quiet_openvino import openvino


def _filled(core: Any, blueprint: Blueprint, weights: Path, *, reduced: bool) -> Any:
    constants = openvino.Tensor(np.frombuffer(blueprint.constants, np.uint8).copy())
    graph = core.read_model(blueprint.graph, constants)
    view, *blanks = graph.get_parameters()
    with safe_open(weights, "np") as stored:
        for blank in blanks:
            name = blank.friendly_name
            values = stored.get_tensor(name).astype(np.float32)
            if values.shape != tuple(blank.shape):
                raise DeviceError(f"{weights} does not fit its graph: {name} has another shape.")
            if reduced and name in blueprint.scales:
                [user] = blank.output(0).get_target_inputs()
                product = user.get_node()
                in_int8 = int8.linear(product.input_value(0), values, blueprint.scales[name])
                product.output(0).replace(in_int8.output(0))
            else:
                blank.output(0).replace(openvino.opset13.constant(values).output(0))
    return openvino.Model(graph.get_results(), [view])


def load_graph(blueprint: Blueprint, weights: Path, *, threads: int, reduced: bool) -> Forward:
    """In float32 or, if `reduced`, with int8 in the layers that the blueprint has scales for."""
    core = openvino.Core()
    options = {
        # Left alone, OpenVINO takes bfloat16 or float16 on some processors, even where it only converts them.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # Several workers would all pin to the first core.
    }
    try:
        compiled = core.compile_model(_filled(core, blueprint, weights, reduced=reduced), "CPU", options)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise DeviceError(f"{weights} cannot be prepared for the CPU: {cause}") from error
    request, in_use = compiled.create_infer_request(), threading.Lock()
    names = [output.any_name for output in compiled.outputs]

    def forward(views: Floats) -> Outputs:
        with in_use:
            results = [request.infer(view[None]).to_tuple() for view in views]
        return joined([dict(zip(names, result, strict=True)) for result in results])

    return forward
