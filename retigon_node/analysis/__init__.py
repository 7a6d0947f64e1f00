"""Grading from Python, with no node and no configuration."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypedDict, Unpack, get_args

from retigon_node.analysis.results import Analysis, Failure
from retigon_node.analysis.sources import Photograph, Source, source_of, sources_of
from retigon_node.errors import ConfigError, RetigonError, UnreadableError
from retigon_node.findings import Finding, OperatingPoint
from retigon_node.grading import grade_each, most_serious
from retigon_node.model.bundle import load_bundle, read_manifest
from retigon_node.model.device import Wanted
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import open_runtime

__all__ = ["Analysis", "Analyzer", "Failure", "analyze", "analyze_many"]


class Options(TypedDict, total=False):
    """The arguments of `Analyzer`."""

    bundle: str | os.PathLike[str] | None
    device: Wanted
    float32: bool
    operating_point: str


def _one_of(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in (known := list(choices)):
        raise ConfigError(f"{name} is {value!r}; it must be one of {', '.join(known)}.")


class Analyzer:
    """A loaded model. It may be used from several threads.

    Raises `BundleError` for a damaged bundle, `DeviceError` if `device` cannot run it, and `ConfigError`
    for an option's wrong value. Where it falls back to something slower, it warns, and `concerns` say why.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        *,
        device: Wanted = "auto",
        float32: bool = False,
        operating_point: str = "balanced",
    ) -> None:
        _one_of("device", device, get_args(Wanted))
        _one_of("operating_point", operating_point, OperatingPoint)
        folder = Path(bundle) if bundle else None
        runtime = open_runtime(device, [folder], float32=float32)
        self._model = Model(load_bundle(folder), runtime, OperatingPoint(operating_point))
        self._batch = runtime.batch
        self.version = self._model.manifest.version
        self.device, self.concerns = runtime.device, tuple(runtime.concerns)
        for concern in self.concerns:
            warnings.warn(concern, RuntimeWarning, stacklevel=2)

    def analyze(self, photograph: Photograph) -> Analysis:
        """Grade one photograph. Raises `UnreadableError` if it is none; a poor one is `ungradable`."""
        [result] = self._results([source_of(photograph)], pictures=True)
        if isinstance(result, Failure):
            raise UnreadableError(f"{result.file or 'The photograph'}: {result.error}") from result.error
        return result

    def analyze_many(
        self, photographs: Iterable[Photograph] | str | os.PathLike[str], *, pictures: bool = False
    ) -> Iterator[Analysis | Failure]:
        """A result for each photograph, in order and as it is ready. A folder stands for its files.

        With `pictures`, each result keeps a few megabytes of pixels for `Analysis.picture`.
        """
        return self._results(sources_of(photographs), pictures=pictures)

    def _results(self, sources: Iterable[Source], *, pictures: bool) -> Iterator[Analysis | Failure]:
        waiting: deque[Source] = deque()  # Not `tee`, which would hold on to the pixels of dozens more.

        def noted() -> Iterator[Source]:
            for source in sources:
                waiting.append(source)
                yield source

        for findings in grade_each(self._model, noted(), Source.frames, self._batch):
            source = waiting.popleft()
            if isinstance(findings, RetigonError):
                yield Failure(file=source.file, error=findings, model=self.version)
            else:
                yield _analysis(source, findings, pictures=pictures)


def _analysis(source: Source, findings: list[Finding], *, pictures: bool) -> Analysis:
    worst = most_serious(findings)
    return Analysis(
        **vars(worst),
        file=source.file,
        frames=tuple(findings) if len(findings) > 1 else (),
        subject=source.frame(findings.index(worst)) if pictures else None,
    )


@lru_cache(maxsize=2)
def _kept(manifest: str, folder: Path | None, device: Wanted, float32: bool, point: str) -> Analyzer:
    """`manifest` is part of the key, so that a bundle that was replaced on disk is loaded again."""
    return Analyzer(folder, device=device, float32=float32, operating_point=point)


def _analyzer(
    bundle: str | os.PathLike[str] | None = None,
    device: Wanted = "auto",
    float32: bool = False,
    operating_point: str = "balanced",
) -> Analyzer:
    folder = Path(bundle) if bundle else None
    return _kept(read_manifest(folder).model_dump_json(), folder, device, float32, operating_point)


def analyze(photograph: Photograph, **options: Unpack[Options]) -> Analysis:
    """`Analyzer(**options).analyze(photograph)`, with the model kept loaded for the next call."""
    return _analyzer(**options).analyze(photograph)


def analyze_many(
    photographs: Iterable[Photograph] | str | os.PathLike[str],
    *,
    pictures: bool = False,
    **options: Unpack[Options],
) -> Iterator[Analysis | Failure]:
    """`Analyzer(**options).analyze_many(photographs)`, with the model kept loaded for the next call."""
    return _analyzer(**options).analyze_many(photographs, pictures=pictures)
