"""Trains stage 1: its outlines, which way the eye lies, and the signs that the gate reads."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from rich.progress import Progress
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate
from torch.utils.data import DataLoader, Dataset

from retigon_node.findings import Eye
from retigon_node.images import Floats
from retigon_node.model.bundle import SEGMENTER, Bundle
from retigon_node.model.device import usable_cores
from retigon_node.model.eye_network import EyeNetwork
from retigon_node.model.networks import save_weights
from retigon_node.model.outputs import LEFT, RIGHT, TURNS, Sign
from retigon_node.model.views import standardise
from retigon_node.training.curriculum import Curriculum
from retigon_node.training.example import Example
from retigon_node.training.lessons import Lesson
from retigon_node.training.loop import autocast, optimise, training_device
from retigon_node.training.recipe import Recipe

Batch = dict[str, Tensor]

TURN_SPREAD = math.radians(8)
"""Heads tilt and eyes roll, so an upright photograph is upright only to about this."""
MASK_WEIGHTS = (1.0, 0.7, 0.4)
POSE_WEIGHT, SIGN_WEIGHT = 0.35, 0.25
FIRST_GENERATION_ENCODER = "unet.encoder.model."


def _turn_target(example: Example) -> Floats:
    if example.up is None:
        return np.zeros(TURNS, np.float32)
    near = np.exp((np.cos(np.arange(TURNS) * 2 * math.pi / TURNS - example.up) - 1) / TURN_SPREAD**2)
    return np.asarray(near / near.sum(), np.float32)


class Batches(Dataset[Batch]):
    """By step. Each is seeded by its number, so that any process can make it."""

    def __init__(self, curriculum: Curriculum, recipe: Recipe) -> None:
        self.curriculum, self.seed, self.batch = curriculum, recipe.seed, recipe.segmenter.batch

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        examples = [self.curriculum.draw(rng) for _ in range(self.batch)]
        sides = {RIGHT: Eye.LEFT, LEFT: Eye.RIGHT}
        arrays = {
            "views": np.stack([standardise(example.view) for example in examples]),
            "masks": np.stack([example.masks for example in examples]),
            "trust": np.array([example.trust for example in examples], np.float32),
            "turns": np.stack([_turn_target(example) for example in examples]),
            "ruled_out": np.array(
                [[example.eye is sides[row] for row in sorted(sides)] for example in examples]
            ),
            "signs": np.array(
                [[example.signs.get(sign, -1) for sign in Sign] for example in examples], np.float32
            ),
        }
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return batch | {"views": batch["views"].half()}


def _mask_loss(logits: Tensor, batch: Batch) -> Tensor:
    targets = batch["masks"].permute(0, 3, 1, 2) / 255
    logits = interpolate(logits, targets.shape[2:], mode="bilinear")
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((2, 3))
    chance = logits.sigmoid()
    dice = (2 * (chance * targets).sum((2, 3)) + 10) / ((chance + targets).sum((2, 3)) + 10)
    planes = ((2 * entropy + 1 - dice) * batch["trust"]).sum(0) / batch["trust"].sum(0).clamp(min=1)
    return torch.stack([plane * weight for plane, weight in zip(planes, MASK_WEIGHTS, strict=True)]).sum()


def _pose_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Where the side is unknown, either will do. A little doubt is kept, since some labels are wrong."""
    chances = logits.flatten(1).log_softmax(dim=1).view_as(logits)
    allowed = chances.masked_fill(batch["ruled_out"][..., None], -1e4).logsumexp(dim=1)
    known = batch["turns"].sum(dim=1)
    errors = -(allowed * batch["turns"]).sum(dim=1) - 0.01 * known * chances.mean((1, 2))
    return errors.sum() / known.sum().clamp(min=1)


def _sign_loss(logits: Tensor, batch: Batch) -> Tensor:
    known, targets = batch["signs"] >= 0, batch["signs"].clamp(0.002, 0.998)
    errors = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return ((errors * known).sum(0) / known.sum(0).clamp(min=1)).sum()


def _one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)


def _start_from(teacher: Bundle, network: EyeNetwork) -> None:
    """Take each of the teacher's tensors that has a place here, which is all if the networks are alike."""
    own, stored = network.state_dict(), load_file(teacher.folder / SEGMENTER)
    theirs = {name.replace(FIRST_GENERATION_ENCODER, "encoder."): value for name, value in stored.items()}
    fitting = {
        name: value for name, value in theirs.items() if name in own and own[name].shape == value.shape
    }
    network.load_state_dict(fitting, strict=False)


def _freeze(network: EyeNetwork, blocks: int) -> list[nn.Module]:
    """The encoder's stem and first stages, whose large planes take most of the time on a CPU."""
    names = ["conv_stem", "bn1", *(f"blocks.{index}" for index in range(blocks))] if blocks else []
    return [network.encoder.get_submodule(name).requires_grad_(False) for name in names]


def train_segmenter(
    lessons: Sequence[Lesson],
    recipe: Recipe,
    work: Path,
    out: Path,
    progress: Progress,
    teacher: Bundle | None = None,
) -> None:
    plan, device = recipe.segmenter, training_device()
    source = Batches(Curriculum(lessons, plan.network.size), recipe)
    torch.manual_seed(recipe.seed)
    continues = teacher is not None and teacher.manifest.segmenter == plan.network
    network = EyeNetwork(plan.network, pretrained=plan.pretrained and not continues)
    if teacher:
        _start_from(teacher, network)
    frozen = _freeze(network, plan.frozen_blocks)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    state, on_gpu = {"done": 0}, device.type == "cuda"

    def remaining() -> Iterator[Batch]:
        """Begins at the first step, by when a checkpoint has restored `state`."""
        yield from DataLoader(
            source,
            batch_size=None,
            sampler=range(state["done"], plan.steps),
            num_workers=usable_cores() - 1 if on_gpu else 0,
            pin_memory=on_gpu,
            worker_init_fn=_one_thread,
            generator=torch.Generator(),  # Or starting would draw from the step's own random numbers.
        )

    batches = remaining()

    def loss(_: object) -> Tensor:
        batch = {name: value.to(device, non_blocking=True) for name, value in next(batches).items()}
        for module in frozen:
            module.eval()  # Or batch norm would go on changing.
        with autocast(device):
            said = network(batch["views"].to(torch.float32, memory_format=torch.channels_last))
        signs = torch.stack([said[sign] for sign in Sign], dim=1).float()
        return (
            _mask_loss(said["masks"].float(), batch)
            + POSE_WEIGHT * _pose_loss(said["pose"].float(), batch)
            + SIGN_WEIGHT * _sign_loss(signs, batch)
        )

    def rate(step: int) -> float:
        return min(1, (step + 1) / (0.05 * plan.steps)) * (1 + math.cos(math.pi * step / plan.steps)) / 2

    def after_step(done: int) -> None:
        state["done"] = done
        progress.update(task, completed=done)

    task = progress.add_task("Training stage 1", total=plan.steps)
    optimise(
        network,
        torch.optim.AdamW(network.parameters(), plan.learning_rate, weight_decay=0.05, fused=True),
        loss=loss,
        rate=rate,
        after_step=after_step,
        steps=plan.steps,
        seed=recipe.seed,
        checkpoint=work / "segmenter.checkpoint",
        state=state,
    )
    save_weights(network.state_dict(), out / SEGMENTER)
