"""Trains stage 2 so that a photograph's camera, framing, sharpness and compression say nothing of its label.

Within each source the two classes cost the same, and two differently degraded views of a disc must agree.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from rich.progress import Progress
from safetensors.torch import load_file
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from retigon_node.errors import TableError
from retigon_node.evaluation.photos import Row, Split
from retigon_node.images import Floats, Pixels
from retigon_node.model.bundle import CLASSIFIER, Bundle, ClassifierSpec
from retigon_node.model.networks import Classifier, save_weights
from retigon_node.model.views import Square, classifier_input, cut
from retigon_node.training import patches as patch
from retigon_node.training.augment import aperture, log_uniform, relight, resample
from retigon_node.training.balance import Groups, chances_and_costs, group_by_source
from retigon_node.training.loop import autocast, optimise, training_device
from retigon_node.training.recipe import ClassifierRecipe, Recipe
from retigon_node.training.swad import find_valley

WARM_UP_STEPS = 50


def _random_view(pixels: Pixels, rng: Generator, spec: ClassifierSpec, *, cropped: bool) -> Floats:
    diameter = patch.SIZE / patch.SPAN
    x, y = patch.SIZE / 2 + rng.uniform(-0.09, 0.09, 2) * diameter
    square = Square(x, y, diameter * spec.span * log_uniform(rng, 0.82, 1.2), rng.uniform(-0.4, 0.4))
    size = round(spec.detail * 1.5)
    view = relight(cut(pixels, square, size), rng)
    if rng.random() < 0.2:
        view = view * aperture(size, 0.5 + rng.uniform(1.0, 1.25) * rng.choice((-1, 1)), 0.5, 1.55)
    # How tightly a photograph was already cropped can tell its label, so a random frame hides its edge.
    if rng.random() < (0.85 if cropped else 0.1):
        margin = round(size * rng.uniform(0.04, 0.16))
        view = np.pad(view[margin:-margin, margin:-margin], ((margin, margin), (margin, margin), (0, 0)))
    side = min(size, round(spec.detail * log_uniform(rng, 0.6, 2.0)))
    view = resample(view, rng, side)
    if rng.random() < 0.5:
        view = np.ascontiguousarray(view[:, ::-1])
    # An upside-down left eye can pass for a right one, so the score must not depend on which end is up.
    if rng.random() < 0.4:
        view = np.ascontiguousarray(view[::-1])
    return classifier_input(cut(view, Square(side / 2, side / 2, side), spec.detail), spec)


def _served_view(pixels: Pixels, spec: ClassifierSpec) -> Floats:
    square = Square(patch.SIZE / 2, patch.SIZE / 2, patch.SIZE / patch.SPAN * spec.span)
    return classifier_input(cut(pixels, square, spec.detail), spec)


def _optimiser(network: Classifier, cup_head: nn.Module, plan: ClassifierRecipe) -> torch.optim.AdamW:
    vit = network.vit
    vit.requires_grad_(False)
    groups: list[dict[str, Any]] = [
        {"params": [*network.head.parameters(), *cup_head.parameters()], "lr": 8 * plan.learning_rate}
    ]
    for depth, layer in enumerate([vit.norm, *reversed(list(vit.blocks)[plan.frozen_blocks :])]):
        layer.requires_grad_(True)
        groups.append(
            {"params": list(layer.parameters()), "lr": plan.learning_rate * plan.layer_decay**depth}
        )
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)


class Stage2:
    def __init__(
        self, rows: Sequence[Row], patches: patch.Patches, recipe: Recipe, work: Path, start: Bundle | None
    ) -> None:
        """`start` is a bundle whose stage 2 is trained further."""
        self.patches, self.work, self.seed = patches, work, recipe.seed
        self.plan, self.spec, self.device = recipe.classifier, recipe.classifier.network, training_device()
        self.labels = np.array([row.label for row in rows], np.float32)
        self.cropped = [row.cropped for row in rows]

        def groups_of(split: Split) -> Groups:
            usable = [
                i for i, row in enumerate(rows) if row.split(self.seed) is split and patches.vcdr[i] >= 0
            ]
            if not (groups := group_by_source(rows, usable)):
                raise TableError(f"No source has gradable photographs of both classes in the {split} split.")
            return groups

        self.chances, self.costs = chances_and_costs(rows, groups_of(Split.TRAIN), recipe, patches.unlit())
        classes = [members for pair in groups_of(Split.VALIDATION).values() for members in pair]
        rng, each = np.random.default_rng(self.seed), math.ceil(self.plan.validation_photos / len(classes))
        self.held_out = [rng.permutation(members)[:each] for members in classes]

        torch.manual_seed(self.seed)
        pretrained = self.plan.pretrained and not start
        self.network = Classifier(self.spec, pretrained=pretrained, drop_path=self.plan.drop_path)
        if start:
            self.network.load_state_dict(load_file(start.folder / CLASSIFIER))
        for module in self.network.modules():
            if isinstance(module, Attention) and self.device.type == "cpu":
                module.fused_attn = False  # type: ignore[misc]  # The fused backward pass is slower on a CPU.
        # Predicting stage 1's cup-to-disc ratio as well keeps the features on the anatomy.
        self.cup_head = nn.Linear(self.network.vit.embed_dim, 1)
        nn.init.zeros_(self.cup_head.weight)
        self.both = nn.ModuleList([self.network, self.cup_head]).to(self.device)
        self.optimiser = _optimiser(self.network, self.cup_head, self.plan)
        self.trained = {name: p.detach() for name, p in self.network.named_parameters() if p.requires_grad}
        self.state: dict[str, Any] = {"losses": [], "mean": {n: p.clone() for n, p in self.trained.items()}}

    def _tensor(self, values: Floats) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _forward(self, views: list[Floats], indices: NDArray[np.int64]) -> tuple[Tensor, Tensor, Tensor]:
        """Each view's logit, features and cross-entropy."""
        with autocast(self.device):
            outputs = self.network(self._tensor(np.stack(views)))
        evidence, features = outputs["evidence"], outputs["features"]
        logits, smoothing = evidence.float().mean(dim=1), self.plan.label_smoothing
        targets = self._tensor(self.labels[indices] * (1 - smoothing) + smoothing / 2)
        return logits, features.float(), binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def _loss(self, rng: Generator) -> Tensor:
        drawn = np.tile(rng.choice(len(self.labels), self.plan.batch // 2, p=self.chances), 2)
        views = [
            _random_view(self.patches.pixels[index], rng, self.spec, cropped=self.cropped[index])
            for index in drawn
        ]
        logits, features, errors = self._forward(views, drawn)
        usual_cup, cup_spread = 0.55, 0.12
        cups = self._tensor((self.patches.vcdr[drawn] - usual_cup) / cup_spread)
        first, second = logits.chunk(2)
        return (
            (errors * self._tensor(self.costs[drawn])).mean()
            + self.plan.consistency_weight * smooth_l1_loss(first, second)
            + self.plan.cup_weight * smooth_l1_loss(self.cup_head(features)[:, 0], cups)
        )

    def _validation_loss(self) -> float:
        """The mean over each class of each source."""
        self.network.eval()
        losses = []
        with torch.no_grad():
            for members in self.held_out:
                views = [_served_view(self.patches.pixels[index], self.spec) for index in members]
                losses.append(self._forward(views, members)[2].mean().item())
        return float(np.mean(losses))

    def train(self, progress: Progress) -> int:
        """Return the number of steps taken."""
        task = progress.add_task("Training stage 2", total=self.plan.steps)

        def after_step(done: int) -> bool:
            progress.update(task, completed=done)
            losses, in_segment = self.state["losses"], (done - 1) % self.plan.validate_every + 1
            for name, mean in self.state["mean"].items():
                mean.lerp_(self.trained[name], 1 / in_segment)
            if in_segment < self.plan.validate_every and done < self.plan.steps:
                return False
            save_weights(self.state["mean"], self.work / f"segment-{len(losses)}.safetensors")
            losses.append(self._validation_loss())
            progress.console.print(f"Step {done}: validation loss {losses[-1]:.4f}")
            valley = find_valley(losses)
            return bool(valley and valley.closed)

        return optimise(
            self.both,
            self.optimiser,
            loss=self._loss,
            rate=lambda step: min(1, (step + 1) / WARM_UP_STEPS),
            after_step=after_step,
            steps=self.plan.steps,
            seed=self.seed,
            checkpoint=self.work / "classifier.checkpoint",
            state=self.state,
        )

    def served_views(self, count: int) -> Floats:
        """Training photographs, drawn as for training but cut as they are served."""
        drawn = np.random.default_rng(self.seed).choice(len(self.labels), count, p=self.chances)
        return np.stack([_served_view(self.patches.pixels[index], self.spec) for index in drawn])

    def save(self, path: Path, *, swad: bool) -> None:
        """The mean of the valley's segments or, without SWAD, the last step's weights."""
        weights = self.network.state_dict()
        if swad:
            # A loss that is still falling has no valley yet; its last segment is then the best there is.
            valley = find_valley(self.state["losses"])
            segments = valley.segments if valley else range(len(self.state["losses"]))[-1:]
            weights |= {name: torch.zeros_like(value, device="cpu") for name, value in self.trained.items()}
            for segment in segments:
                for name, value in load_file(self.work / f"segment-{segment}.safetensors").items():
                    weights[name] += value.float() / len(segments)
        save_weights(weights, path)
