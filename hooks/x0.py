"""The clean-video prediction x0, for each scheduler whose rule has been checked against its source."""

from typing import Any

import torch
from diffusers import FlowMatchEulerDiscreteScheduler, MiniMaxH3Scheduler, UniPCMultistepScheduler

# The configuration under which each scheduler's model output is a velocity along the line from x0 to the noise.
# Subclasses do not count: they may step by another rule.
FLOW_SCHEDULERS: dict[type, dict[str, object]] = {
    UniPCMultistepScheduler: {
        "prediction_type": "flow_prediction",
        "use_flow_sigmas": True,
        "predict_x0": True,
        "thresholding": False,
    },
    FlowMatchEulerDiscreteScheduler: {"invert_sigmas": False},
    MiniMaxH3Scheduler: {},
}


def require_rule(scheduler: Any) -> None:
    """Refuse a scheduler for which `predict_x0` would be a guess."""
    name = type(scheduler).__name__
    if type(scheduler) not in FLOW_SCHEDULERS:
        known = ", ".join(kind.__name__ for kind in FLOW_SCHEDULERS)
        raise ValueError(f"no x0 rule for the scheduler {name}; there are rules for {known}")
    for key, needed in FLOW_SCHEDULERS[type(scheduler)].items():
        if scheduler.config[key] != needed:
            raise ValueError(f"no x0 rule for {name} with {key}={scheduler.config[key]!r}; it needs {needed!r}")


def velocity_of(scheduler: Any, model_output: torch.Tensor) -> torch.Tensor:
    """As `noise - x0`. MiniMax-H3's points the other way."""
    return -model_output if type(scheduler) is MiniMaxH3Scheduler else model_output


def batched(scheduler: Any, tensor: torch.Tensor) -> torch.Tensor:
    """A view with the batch first. MiniMax-H3 steps the rows of one video."""
    return tensor[None] if type(scheduler) is MiniMaxH3Scheduler else tensor


def predict_x0(sample: torch.Tensor, velocity: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """x0 = x - σ·v, from the sample as the scheduler received it (not UniPC's corrected one).

    σ·v is formed in the velocity's dtype, as the schedulers do, so the last x0 is their last output bit for bit.
    """
    return sample.float() - sigma * velocity
