"""Edits for `trace`: noise, a planted video, and the mean of an ensemble's predictions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from trajprobe.hooks.edits import noised, swap_prediction
from trajprobe.hooks.tap import Step
from trajprobe.models.adapter import Layout


@dataclass(frozen=True)
class Edit:
    """What is done to the latents after each of these steps, from which the solver then starts afresh.

    `change` works in place on `step.output`. Without one, this is the control for any edit at the same steps.
    """

    steps: Collection[int]
    change: Callable[[Step, Layout], None] = lambda step, layout: None


def add_noise(steps: Collection[int], amount: float, seeds: Sequence[int] = (0,), frame: int | None = None) -> Edit:
    """`amount` is from 0, for none, to 1, for fresh noise. There is a seed for each video of the batch.

    With `frame`, a latent one counted from 1, the others are left alone.
    """
    if not 0 <= amount <= 1:
        raise ValueError(f"the amount of noise must be from 0 to 1, not {amount}")

    def change(step: Step, layout: Layout) -> None:
        videos = layout.complete(step.output).clone()
        if frame is not None and not 1 <= frame <= videos.shape[2]:
            raise ValueError(f"there is no latent frame {frame}: they count from 1 to {videos.shape[2]}")
        if len(seeds) != len(videos):
            raise ValueError(f"give a seed for each of the {len(videos)} videos, not {len(seeds)}")
        for video, seed in zip(videos, seeds, strict=True):
            part = video if frame is None else video[:, frame - 1]
            source = torch.Generator("cpu").manual_seed(derived_seed(seed, 0, step.number))
            part.copy_(noised(part, torch.randn(part.shape, generator=source).to(part.device), amount))
        step.output.copy_(layout.reduce(videos))

    return Edit(steps, change)


def plant(latents: Mapping[int, torch.Tensor]) -> Edit:
    """After each of these steps, the latents of whole videos take the place of the model's prediction."""
    return Edit(
        latents, lambda step, layout: swap_prediction(step, layout.reduce(latents[step.number].to(step.output.device)))
    )


def derived_seed(seed: int, *uses: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=uses).generate_state(1, np.uint64)[0])
