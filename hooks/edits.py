"""Edits to the latents that a step leaves behind. They work in place, on what the pipeline goes on with."""

from math import sqrt
from typing import Any

import torch
from diffusers import UniPCMultistepScheduler

from trajprobe.hooks.tap import Step


def forget_history(scheduler: Any) -> None:
    """Make the next step start from the latents that it is given.

    UniPC would rebuild them from its last step's, and keep about 1% of an edit. Starting afresh moves the result a
    little even without one, so a control must do so too. Euler's method has no history.
    """
    if isinstance(scheduler, UniPCMultistepScheduler):
        scheduler.last_sample, scheduler.lower_order_nums = None, 0


def noised(latents: torch.Tensor, noise: torch.Tensor, amount: float) -> torch.Tensor:
    """The latents at 0 and the noise at 1. In between, latents of unit variance keep it."""
    return sqrt(1 - amount**2) * latents.float() + amount * noise


def swap_prediction(step: Step, clean: torch.Tensor) -> None:
    """Leave (1 - σ)·clean + σ·noise, where the noise is what the model takes it to be."""
    step.output.copy_(step.output.float() + (1 - step.next_sigma) * (clean - step.x0().float()))
