"""Denoise a batch as far as it is probed: plainly, with an edit, from a tape, or as an ensemble."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from trajprobe.hooks.replay import Tape, playing
from trajprobe.hooks.steps import View
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.steering import Edit, derived_seed, plant
from trajprobe.models.tracing import Snapshot, trace

Snapshots = dict[int, Snapshot]


def shoot(
    generator: Generator,
    shots: Sequence[Shot],
    at: list[int],
    view: View = "x0",
    on_step: Callable[[int], None] = lambda _: None,
    *,
    edit: Edit | None = None,
    tape: Tape | None = None,
    taped: int = 0,
) -> list[Snapshots]:
    """The first `taped` steps are taken from the tape, or else added to it."""
    adapter, device = generator.adapter, generator.placement.device

    def after(step: int) -> None:
        on_step(step)
        if step == at[-1]:
            generator.interrupt()

    with (
        playing(tape, taped, adapter.transformers(), adapter.pipe.scheduler, device)
        if taped and tape is not None
        else nullcontext(),
        trace(adapter.pipe, at, view, after, edit=edit) as trajectory,
    ):
        generator.generate(shots)
    return trajectory.samples[: len(shots)]


def ensemble(generator: Generator, shots: Sequence[Shot], members: int, steps: int) -> tuple[Edit, Tape]:
    """For going on with the first member, whose noise is the shots' own.

    After each early step, every member's prediction is replaced by the mean of all, and each keeps its own noise.
    To average the noise too would shrink it, to a level that the model has never seen at that step.
    """
    others = [[replace(one, noise_seed=derived_seed(one.noise_seed, n)) for one in shots] for n in range(1, members)]
    means, tapes = dict[int, torch.Tensor](), [Tape() for _ in range(members)]
    for step in range(1, steps + 1):
        each = [
            shoot(generator, own, [step], edit=plant(means), tape=tape, taped=step)
            for own, tape in zip([shots, *others], tapes, strict=True)
        ]
        predictions = torch.stack([torch.cat([one[step].latents for one in member]) for member in each])
        means[step] = predictions.float().mean(0)
    return plant(means), tapes[0]


@torch.no_grad()
def encoded(generator: Generator, video: np.ndarray) -> torch.Tensor:
    """The latents of uint8 frames, on the CPU."""
    pixels = torch.from_numpy(video).to(generator.placement.device).permute(3, 0, 1, 2)[None] / 127.5 - 1
    return generator.adapter.encode(pixels).cpu()
