"""Measurements that need the pixels: outlines against masks, and how far a changed copy moves the score."""

import io
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rich.progress import Progress

from retigon_node.evaluation.intervals import Figures, rate
from retigon_node.evaluation.predictions import Prediction
from retigon_node.findings import Outline
from retigon_node.grading import read_photo
from retigon_node.images import decode, open_image
from retigon_node.model.pipeline import Model

STABILITY_PHOTOS = 200


def _recompressed(image: Image.Image) -> Image.Image:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=75)
    return open_image(stream.getvalue())


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "half the resolution": lambda image: ImageOps.scale(image, 0.5, Image.Resampling.LANCZOS),
    "double the resolution": lambda image: ImageOps.scale(image, 2),
    "mirrored": ImageOps.mirror,
    "JPEG quality 75": _recompressed,
}


def stability(model: Model, predictions: Sequence[Prediction], progress: Progress) -> list[Figures]:
    """For each of `CHANGES`, how far it moves the score, on a seeded sample of the scored photographs."""
    scored = [(row, finding.probability) for row, finding in predictions if finding.probability is not None]
    sample = [scored[index] for index in np.random.default_rng(0).permutation(len(scored))[:STABILITY_PHOTOS]]
    moves: dict[str, list[float]] = {name: [] for name in CHANGES}
    for row, probability in progress.track(sample, description="Grading changed copies"):
        image = Image.fromarray(read_photo(row.path).pixels)
        for name, finding in zip(
            CHANGES, model.examine([decode(change(image)) for change in CHANGES.values()]), strict=True
        ):
            if finding.probability is not None:
                moves[name].append(abs(finding.probability - probability))
    return [
        {
            "change": name,
            "cases": len(moved),
            "no_longer_graded": len(sample) - len(moved),
            "mean_change": float(np.mean(moved)),
        }
        for name, moved in moves.items()
        if moved
    ]


def _dice(outline: Outline | None, truth: NDArray[np.bool_]) -> float:
    drawn = np.zeros(truth.shape, np.uint8)
    if outline:
        # OpenCV counts from the centre of a pixel, and with this shift in sixteenths of one.
        cv2.fillPoly(drawn, [np.rint((np.array(outline) - 0.5) * 16).astype(np.int32)], (1,), shift=4)
    return 2 * float((drawn & truth).sum()) / max(1, int(drawn.sum() + truth.sum()))


def _against_mask(prediction: Prediction) -> dict[str, float]:
    row, finding = prediction
    assert row.mask
    if not finding.disc:
        return {"disc_found": 0}
    with Image.open(row.mask) as image:
        regions = np.asarray(image)
    disc, cup = regions >= 1, regions >= 2
    scores = {"disc_dice": _dice(finding.disc.outline, disc)}
    if row.mask_has_cup:
        true_vcdr = cup.any(axis=1).sum() / disc.any(axis=1).sum()
        scores["cup_dice"] = _dice(finding.disc.cup_outline, cup)
        scores["vcdr_error"] = abs((finding.vcdr or 0) - true_vcdr)
    return {"disc_found": scores["disc_dice"] >= 0.5, **scores}


def outlines(predictions: Sequence[Prediction]) -> list[Figures]:
    """By source. A disc counts as found when the photograph was graded and Dice is at least 0.5."""
    masked = [prediction for prediction in predictions if prediction[0].mask]
    if not masked:
        return []
    scores = pd.DataFrame(map(_against_mask, masked), dtype=float)
    rows = pd.DataFrame({"source": row.source, "patient": row.patient} for row, _ in masked)
    return [
        {
            "source": source,
            "cases": len(part),
            **scores.loc[part.index].mean().dropna(),
            **rate("disc_found", part, scores.disc_found),
        }
        for source, part in rows.groupby("source")
    ]
