"""Both stages and the gate between them."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from retigon_node.findings import MEASUREMENTS, Disc, Finding, OperatingPoint, Outcome, Outline, Saliency
from retigon_node.images import Floats, Photo
from retigon_node.model.bundle import FAMILIARITY, Bundle, ClassifierSpec, SegmenterSpec
from retigon_node.model.decision import (
    Doubt,
    Familiarity,
    centred_entropy,
    decide,
    doubt_about,
    log_odds,
    probability_of,
    review_band,
    shifted,
)
from retigon_node.model.gate import Fault, inspect, suggests_an_eye
from retigon_node.model.locate import Located, locate
from retigon_node.model.regions import Region
from retigon_node.model.runtime import Runtime
from retigon_node.model.views import classifier_input, cut

OUTLINE_POINTS = 40
FULL_EVIDENCE = 0.8
"""The log-odds that a patch adds to be drawn at full strength, in every photograph."""


@dataclass(frozen=True)
class Score:
    evidence: Floats
    """Each patch's logit."""
    features: Floats
    doubt: Doubt | None = None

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

    def _crops(self, located: Located) -> list[Floats]:
        """The disc, upright; and the other way up too, where that may be the right one."""
        assert located.disc
        spec, pose = self.classifier, located.pose
        crop = classifier_input(
            cut(located.pixels, located.disc.around(spec.span, pose.up), spec.detail), spec
        )
        return [crop, crop[:, ::-1, ::-1]] if pose.may_be_upside_down else [crop]

    def _score(self, gradable: Sequence[Located]) -> Iterator[Score]:
        """All their crops are one batch."""
        outputs = self.classify(np.stack([crop for located in gradable for crop in self._crops(located)]))
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise FloatingPointError("stage 2 returned values that are not numbers")
        rows = zip(outputs["evidence"], outputs["features"], strict=True)
        for located in gradable:
            evidence, features = next(rows)
            if located.pose.may_be_upside_down:
                turned, _ = next(rows)
                evidence = (evidence + turned[::-1]) / 2
            yield Score(evidence, features, doubt_about(located))

    def read(self, photos: Sequence[Photo]) -> list[Reading]:
        """A reading for each photograph, which does not depend on the others."""
        found = [(located, inspect(located)) for located in locate(photos, self.segment, self.segmenter)]
        scores = self._score([located for located, fault in found if not fault])
        return [Reading(located, fault or next(scores)) for located, fault in found]


def _outline(region: Region | None, scale: int) -> Outline:
    points = (region.evenly_spaced(OUTLINE_POINTS) * scale).tolist() if region else ()
    return tuple((round(x, 1), round(y, 1)) for x, y in points)


class Model:
    def __init__(
        self, bundle: Bundle, runtime: Runtime, operating_point: OperatingPoint = OperatingPoint.BALANCED
    ) -> None:
        self.manifest = bundle.manifest
        self.thresholds = shifted(
            self.manifest.thresholds, self.manifest.operating_points.shift(operating_point)
        )
        self.networks = Networks(bundle.folder, self.manifest.segmenter, self.manifest.classifier, runtime)
        self.familiarity = Familiarity(**load_file(bundle.folder / FAMILIARITY))

    def examine(self, photos: Sequence[Photo]) -> list[Finding]:
        """A picture that does not look like an eye at all is declined."""
        readings = self.networks.read(photos)
        return [self.judge(reading, photo.scale) for reading, photo in zip(readings, photos, strict=True)]

    def _evidence(self, score: Score) -> tuple[int, ...]:
        """Attention spreads the verdict over every patch, so each is shown beyond what most of them share."""
        thresholds = self.manifest.thresholds
        toward = score.evidence / thresholds.temperature + thresholds.bias - log_odds(thresholds.decision)
        shared = np.clip(0, *np.percentile(toward, (35, 65)))
        own = np.where(
            toward > 0, np.maximum(toward - max(shared, 0), 0), np.minimum(toward - min(shared, 0), 0)
        )
        return tuple(np.rint(100 * np.clip(own / FULL_EVIDENCE, -1, 1)).astype(int).tolist())

    def judge(self, reading: Reading, scale: int) -> Finding:
        located, result, thresholds = reading.located, reading.result, self.thresholds
        refused = Finding(outcome=Outcome.UNGRADABLE, model=self.manifest.version)
        if isinstance(result, Fault):
            if suggests_an_eye(located, result):
                return replace(refused, reason=result.value)
            return replace(refused, outcome=Outcome.DECLINED, reason=Fault.NOT_FUNDUS.value)
        assert located.disc
        # Rounded first, so that the outcome follows from the figures that are reported.
        probability = MEASUREMENTS["probability"].rounded(probability_of(result.logit, thresholds))
        unfamiliarity = MEASUREMENTS["unfamiliarity"].rounded(self.familiarity.distance(result.features))
        outcome, reason = decide(probability, unfamiliarity, thresholds, result.doubt)
        review_from, refer_from = review_band(thresholds, result.doubt)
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
            band=(math.floor(review_from * 1e4) / 1e4, math.ceil(refer_from * 1e4) / 1e4),
            uncertainty=MEASUREMENTS["uncertainty"].rounded(
                centred_entropy(probability, thresholds.decision)
            ),
            unfamiliarity=unfamiliarity,
            vcdr=located.vcdr and MEASUREMENTS["vcdr"].rounded(located.vcdr),
            disc=disc,
            saliency=Saliency(
                side=round(disc.diameter * self.manifest.classifier.span, 1),
                evidence=self._evidence(result),
                angle=round(located.pose.up, 4),
            ),
            eye_seen=located.pose.eye,
            eye_likely=located.pose.likely_eye,
        )
