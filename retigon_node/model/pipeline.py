"""Both stages and the gate between them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from retigon_node.findings import Disc, Finding, Outcome, Outline, Saliency
from retigon_node.images import Floats, Photo, Pixels
from retigon_node.model.bundle import FAMILIARITY, Bundle, ClassifierSpec, SegmenterSpec
from retigon_node.model.decision import Familiarity, centred_entropy, decide, probability_of
from retigon_node.model.gate import Fault, inspect, suggests_an_eye
from retigon_node.model.locate import Located, Region, locate
from retigon_node.model.runtime import Runtime
from retigon_node.model.views import classifier_input, cut

OUTLINE_POINTS = 40


@dataclass(frozen=True)
class Score:
    evidence: Floats
    """Each patch's logit."""
    features: Floats

    @property
    def logit(self) -> float:
        return float(self.evidence.mean())


@dataclass(frozen=True)
class Reading:
    """What the networks saw, before any threshold."""

    located: Located
    result: Fault | Score


class Networks:
    def __init__(
        self, folder: Path, segmenter: SegmenterSpec, classifier: ClassifierSpec, runtime: Runtime
    ) -> None:
        self.segmenter, self.classifier = segmenter, classifier
        with ThreadPoolExecutor() as pool:
            self.segment, self.classify = pool.map(runtime.load, (folder, folder), (segmenter, classifier))

    def read(self, photos: Sequence[Pixels]) -> list[Reading]:
        if not photos:
            return []
        spec = self.classifier
        found = locate(photos, self.segment, self.segmenter)
        faults = [inspect(pixels, located) for pixels, located in zip(photos, found, strict=True)]
        crops = [
            classifier_input(cut(pixels, located.disc.around(spec.span), spec.detail), spec)
            for pixels, located, fault in zip(photos, found, faults, strict=True)
            if located.disc and not fault
        ]
        outputs = self.classify(np.stack(crops)) if crops else {}
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise FloatingPointError("stage 2 returned values that are not numbers")
        scores = map(Score, outputs.get("evidence", ()), outputs.get("features", ()))
        return [Reading(located, fault or next(scores)) for located, fault in zip(found, faults, strict=True)]


def _outline(region: Region | None, scale: int) -> Outline:
    points = region.evenly_spaced(OUTLINE_POINTS) * scale if region else ()
    return tuple((round(float(x), 1), round(float(y), 1)) for x, y in points)


def _heat(evidence: Floats, *, positive: bool) -> tuple[int, ...]:
    toward = evidence if positive else -evidence
    above_usual = np.maximum(toward - np.median(toward), 0)
    return tuple(np.rint(100 * above_usual / max(above_usual.max(), 1e-6)).astype(int).tolist())


class Model:
    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.manifest = bundle.manifest
        self.networks = Networks(bundle.folder, self.manifest.segmenter, self.manifest.classifier, runtime)
        self.familiarity = Familiarity(**load_file(bundle.folder / FAMILIARITY))

    def examine(self, photos: Sequence[Photo]) -> list[Finding]:
        """A picture that does not look like an eye at all is declined."""
        readings = self.networks.read([photo.pixels for photo in photos])
        return [self.judge(reading, photo.scale) for reading, photo in zip(readings, photos, strict=True)]

    def judge(self, reading: Reading, scale: int) -> Finding:
        located, result, thresholds = reading.located, reading.result, self.manifest.thresholds
        refused = Finding(outcome=Outcome.UNGRADABLE, model=self.manifest.version)
        if isinstance(result, Fault):
            if suggests_an_eye(located, result):
                return replace(refused, reason=result.value)
            return replace(refused, outcome=Outcome.DECLINED, reason=Fault.NOT_FUNDUS.value)
        assert located.disc
        probability = round(probability_of(result.logit, thresholds), 4)
        unfamiliarity = round(self.familiarity.distance(result.features), 3)
        outcome, reason = decide(probability, unfamiliarity, thresholds)
        disc = Disc(
            x=round(located.disc.x * scale, 1),
            y=round(located.disc.y * scale, 1),
            diameter=round(located.disc.diameter * scale, 1),
            outline=_outline(located.disc, scale),
            cup_outline=_outline(located.cup, scale),
        )
        return Finding(
            outcome=outcome,
            model=self.manifest.version,
            reason=reason,
            probability=probability,
            threshold=thresholds.decision,
            uncertainty=round(centred_entropy(probability, thresholds.decision), 4),
            unfamiliarity=unfamiliarity,
            vcdr=located.vcdr and round(located.vcdr, 2),
            disc=disc,
            saliency=Saliency(
                side=round(disc.diameter * self.manifest.classifier.span, 1),
                heat=_heat(result.evidence, positive=probability >= thresholds.decision),
            ),
        )
