"""The seeded, resumable optimisation loop that both stages share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

CHECKPOINT_SECONDS = 60


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def optimise(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    *,
    loss: Callable[[Generator], Tensor],
    rate: Callable[[int], float],
    after_step: Callable[[int], bool | None],
    steps: int,
    seed: int,
    checkpoint: Path,
    state: dict[str, Any],
) -> int:
    """Take steps until they run out or `after_step` returns true; return how many were taken.

    `state` is the caller's to change, and is saved too.
    Each step is seeded by its number, so a resumed run ends with the weights of an unbroken one.
    """
    base_rates = [group["lr"] for group in optimiser.param_groups]
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=training_device(), weights_only=True)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        state.update(saved["state"])
        first = saved["done"]
        if saved["stop"]:
            return int(first)
    last_saved = time.monotonic()
    for step in range(first, steps):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**31)))
        for group, base in zip(optimiser.param_groups, base_rates, strict=True):
            group["lr"] = base * rate(step)
        network.train()
        optimiser.zero_grad()
        torch.autograd.backward(loss(rng))
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        stop = after_step(step + 1) or step + 1 == steps
        if stop or time.monotonic() - last_saved > CHECKPOINT_SECONDS:
            partial = checkpoint.with_suffix(".partial")
            saved = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(saved | {"state": state, "done": step + 1, "stop": stop}, partial)
            partial.replace(checkpoint)
            last_saved = time.monotonic()
        if stop:
            break
    return step + 1
