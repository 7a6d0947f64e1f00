"""Trains stage 1 on whole fields, on close looks at the disc, and on pictures that are no fundus."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from rich.progress import Progress
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from retigon_node.errors import TableError
from retigon_node.evaluation.photos import Row
from retigon_node.grading import read_photo
from retigon_node.images import Floats, Pixels
from retigon_node.model.bundle import SEGMENTER
from retigon_node.model.networks import Segmenter, save_weights
from retigon_node.model.views import Square, cut, find_field, standardise
from retigon_node.training.augment import aperture, log_uniform, relight, resample
from retigon_node.training.loop import autocast, optimise, training_device
from retigon_node.training.negatives import not_a_fundus
from retigon_node.training.recipe import Recipe


@dataclass(frozen=True)
class Outlined:
    pixels: Pixels
    regions: Pixels
    """0 background, 1 disc, 2 cup."""
    field: Square
    disc: Square


@lru_cache(maxsize=1024)
def _outlined(photo: Path, mask: Path) -> Outlined:
    pixels = read_photo(photo).pixels
    with Image.open(mask) as image:
        regions = np.asarray(image.resize(pixels.shape[1::-1], Image.Resampling.NEAREST))
    if regions.ndim != 2 or not 0 < regions.max() <= 2:
        raise TableError(f"The mask {mask} must have one channel: 0 background, 1 disc, 2 cup.")
    rows, columns = np.nonzero(regions)
    disc = Square(columns.mean() + 0.5, rows.mean() + 0.5, 2 * math.sqrt(len(rows) / math.pi))
    return Outlined(pixels, regions, find_field(pixels).square, disc)


def _jitter(square: Square, rng: Generator, zoom: float, shift: float) -> Square:
    dx, dy = rng.uniform(-shift, shift, 2) * square.side
    return Square(square.x + dx, square.y + dy, square.side * zoom, rng.normal(0, 0.25))


def _outlined_example(row: Row, rng: Generator, size: int, *, close: bool) -> tuple[Pixels, Pixels]:
    assert row.mask
    item = _outlined(row.path, row.mask)
    stop = np.ones((size, size, 1), np.uint8)
    if close and not row.cropped and rng.random() < 0.15:
        # A first look can be wrong, so the second must be able to find nothing.
        elsewhere = _jitter(item.field, rng, 1, 0.3)
        square = replace(elsewhere, side=item.disc.side * log_uniform(rng, 1, 2.9))
    elif close:
        square = _jitter(item.disc, rng, log_uniform(rng, 1.45, 2.9), 0.22)
    elif rng.random() < 0.45:
        square = replace(_jitter(item.field, rng, rng.uniform(0.85, 1.3), 0.06), angle=rng.uniform(0, 6.3))
    else:
        # A narrower camera, aimed at the disc or, sometimes, missing it.
        zoom = log_uniform(rng, 3, 6.5)
        aim = item.disc if rng.random() < 0.7 else replace(item.field, side=item.disc.side)
        square = _jitter(aim, rng, zoom, zoom * 0.27)
        stop = aperture(size, 0.5, 0.5, rng.uniform(0.5, 0.6))
    planes = np.dstack([item.regions >= 1, item.regions == 2]).astype(np.uint8) * 255
    return cut(item.pixels, square, size) * stop, cut(planes, square, size) * stop


def _widen_cup(view: Pixels, masks: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """Swell the disc's middle and thin its rim: outlined photographs have few large cups."""
    rows, columns = np.nonzero(masks[..., 0] > 127)
    if not len(rows):
        return view, masks
    centre, radius = np.array([columns.mean(), rows.mean()]), math.sqrt(len(rows) / math.pi)
    offsets = np.dstack(np.meshgrid(*[np.arange(len(view))] * 2)) - centre
    depth = np.maximum(1 - np.square(offsets / radius).sum(axis=2, keepdims=True) ** 2, 0)
    origins = (centre + offsets * (1 - rng.uniform(0, 0.4) * depth)).astype(np.float32)
    view, masks = (cast(Pixels, cv2.remap(a, origins, None, cv2.INTER_LINEAR)) for a in (view, masks))
    return view, masks


class Examples:
    def __init__(self, rows: Sequence[Row], size: int) -> None:
        self.size = size
        self.rows = rows
        self.whole = [row for row in rows if row.mask and not row.cropped]
        self.cupped = [row for row in rows if row.mask and row.mask_has_cup]
        self.glaucomatous = [row for row in self.cupped if row.label]
        if not self.whole or not self.cupped:
            raise TableError(
                "Stage 1 needs training rows with masks, some of whole photographs and some with a cup. "
                "Add them, or keep an existing stage 1 with --segmenter."
            )

    def draw(self, rng: Generator) -> tuple[Floats, Floats, Floats, np.float32]:
        """A view, its disc and cup masks, which of those two are known, and whether it is a fundus."""
        size, kind = self.size, rng.random()
        masks: Pixels = np.zeros((size, size, 2), np.uint8)
        known, fundus = (True, True), kind >= 0.1
        if not fundus:
            view = not_a_fundus(rng, size)
        elif kind < 0.2:
            field = find_field(read_photo(self.rows[int(rng.integers(len(self.rows)))].path).pixels)
            view, known = field.view(size), (False, False)
        else:
            pool = self.cupped if kind < 0.53 else self.whole
            if kind < 0.32:
                pool = self.glaucomatous or pool
            row = pool[rng.integers(len(pool))]
            view, masks = _outlined_example(row, rng, size, close=kind < 0.68)
            if kind < 0.53 and rng.random() < 0.4:
                view, masks = _widen_cup(view, masks, rng)
            known = (True, row.mask_has_cup)
        view = resample(relight(view, rng), rng, round(size * min(1, log_uniform(rng, 0.45, 1.8))))
        view = cast(Pixels, cv2.resize(view, (size, size)))
        if rng.random() < 0.5:
            view, masks = np.ascontiguousarray(view[:, ::-1]), masks[:, ::-1]
        targets = np.divide(masks.transpose(2, 0, 1), 255, dtype=np.float32)
        return standardise(view), targets, np.array(known, np.float32), np.float32(fundus)


def _mask_loss(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((2, 3))
    chance = logits.sigmoid()
    dice = (2 * (chance * targets).sum((2, 3)) + 10) / ((chance + targets).sum((2, 3)) + 10)
    return ((2 * entropy + 1 - dice) * known).sum() / known.sum().clamp(min=1)


def train_segmenter(rows: Sequence[Row], recipe: Recipe, work: Path, out: Path, progress: Progress) -> None:
    plan, device = recipe.segmenter, training_device()
    examples = Examples(rows, plan.network.size)
    torch.manual_seed(recipe.seed)
    network = Segmenter(plan.network, pretrained=plan.pretrained).to(device)
    network.unet.to(memory_format=torch.channels_last)
    torch.nn.init.constant_(network.unet.segmentation_head[0].bias, -3)  # Most pixels are background.

    def loss(rng: Generator) -> Tensor:
        parts = zip(*(examples.draw(rng) for _ in range(plan.batch)), strict=True)
        views, targets, known, fundus = (torch.from_numpy(np.stack(part)).to(device) for part in parts)
        with autocast(device):
            masks, logits = network(views.contiguous(memory_format=torch.channels_last)).values()
        refusal = binary_cross_entropy_with_logits(logits.float(), fundus)
        return _mask_loss(masks.float(), targets, known) + 0.3 * refusal

    def rate(step: int) -> float:
        return min(1, (step + 1) / (0.05 * plan.steps)) * (1 + math.cos(math.pi * step / plan.steps)) / 2

    optimiser = torch.optim.AdamW(network.parameters(), plan.learning_rate, weight_decay=0.02, fused=True)
    task = progress.add_task("Training stage 1", total=plan.steps)
    optimise(
        network,
        optimiser,
        loss=loss,
        rate=rate,
        after_step=lambda done: progress.update(task, completed=done),
        steps=plan.steps,
        seed=recipe.seed,
        checkpoint=work / "segmenter.checkpoint",
        state={},
    )
    save_weights(network.state_dict(), out / SEGMENTER)
