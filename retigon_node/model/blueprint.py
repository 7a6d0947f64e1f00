"""A network's graph file: what running it takes besides its weights, so that serving needs no torch."""

import hashlib
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike
from platformdirs import user_cache_path

from retigon_node import __version__
from retigon_node.errors import BundleError, DeviceError
from retigon_node.images import Floats
from retigon_node.model.device import has_torch, install_command
from retigon_node.model.forward import NetworkSpec, Outputs, graph_file
from retigon_node.shipped import shipped

FORMAT_1_GRAPHS = shipped("models/graphs")
"""Bundles of format 1 hold no graphs. These are the graphs of the recipes that came with that format."""


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    graph: bytes
    """OpenVINO's XML. Its first input is the view; each other is named after a tensor of the weights."""
    constants: bytes
    view: Floats
    """The known picture, as a batch of one."""
    weights: str = ""
    """The checksum of the weights that `answer` and `scales` were measured with."""
    answer: Outputs = field(default_factory=dict)
    """What torch makes of the known picture, in float32."""
    scales: Mapping[str, Floats] = field(default_factory=dict)
    """For each linear layer that may run in int8, by the name of its weights: see `int8.scales_for`."""

    def for_weights(self, checksum: str) -> Blueprint:
        """Only what still holds for the weights with this checksum."""
        return self if checksum == self.weights else replace(self, weights="", answer={}, scales={})

    def write(self, path: Path) -> None:
        """The file appears only when it is whole."""
        texts = {"graph": self.graph, "constants": self.constants, "weights": self.weights.encode()}
        arrays: dict[str, ArrayLike] = {
            **{name: np.frombuffer(text, np.uint8) for name, text in texts.items()},
            "view": self.view.astype(np.float16),
            **{f"answer/{name}": values for name, values in self.answer.items()},
            **{f"scales/{name}": values for name, values in self.scales.items()},
        }
        partial = path.with_name(f"{uuid4().hex}.npz")
        np.savez_compressed(partial, allow_pickle=False, **arrays)
        partial.replace(path)


def read_blueprint(path: Path) -> Blueprint:
    """Raises `BundleError` if the file is damaged, which the archive's own checksums show."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)

        def under(prefix: str) -> dict[str, Floats]:
            return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

        return Blueprint(
            graph=arrays["graph"].tobytes(),
            constants=arrays["constants"].tobytes(),
            view=arrays["view"].astype(np.float32),
            weights=arrays["weights"].tobytes().decode(),
            answer=under("answer/"),
            scales=under("scales/"),
        )
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise BundleError(
            f"{path} is damaged or cannot be read. Copy the bundle again, or reinstall retigon-node."
        ) from error


def architecture(spec: NetworkSpec) -> str:
    """Names the shape of a network. How its view is cut, and fields left at their defaults, play no part."""
    shape = spec.model_dump_json(exclude={"span", "detail"}, exclude_defaults=True)
    return f"{Path(spec.file).stem}-{hashlib.sha256(shape.encode()).hexdigest()[:12]}"


def cached_file(spec: NetworkSpec, checksum: str) -> Path:
    """Where a graph that was exported for the weights with this checksum is kept."""
    return user_cache_path("retigon-node") / f"{architecture(spec)}-{checksum[:12]}-{__version__}.npz"


def find_blueprint(folder: Path, spec: NetworkSpec, checksum: str) -> Blueprint:
    """The bundle's own, or the package's for that architecture, or else one exported with torch and kept.

    `checksum` is that of the network's weights.
    """
    for path in (folder / graph_file(spec), FORMAT_1_GRAPHS / f"{architecture(spec)}.npz"):
        if path.exists():
            return read_blueprint(path).for_weights(checksum)
    cached = cached_file(spec, checksum)
    try:
        return read_blueprint(cached)
    except BundleError:
        _export(folder, spec, cached)
        return read_blueprint(cached)


def _export(folder: Path, spec: NetworkSpec, path: Path) -> None:
    """In a subprocess, so that this one never holds torch."""
    if not has_torch():
        raise BundleError(
            f"The bundle in {folder} has no {graph_file(spec)}, and making one takes torch. "
            f"Run `{install_command('train')}`. Or, on another machine that has that extra, "
            "add the graphs to the bundle with `python -m retigon_node.model.export BUNDLE`."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DeviceError(
            f"The model cannot be prepared in {path.parent} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that this user can write to."
        ) from error
    command = [sys.executable, "-P", "-m", "retigon_node.model.export", folder, spec.model_dump_json(), path]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise DeviceError(f"{folder / spec.file} cannot be prepared for the CPU:\n{result.stderr[-1500:]}")
