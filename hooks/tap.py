"""A tap on `scheduler.step`: the one place where every pipeline shows its guided prediction."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from trajprobe.hooks.x0 import batched, predict_x0, require_rule, velocity_of


@dataclass(frozen=True)
class Step:
    """One finished denoising step. Tensors are the pipeline's own, with the batch first: copy what you keep.

    For every scheduler, `sample` is (1 - σ)·x0 + σ·noise and `velocity` is noise - x0.
    """

    number: int
    total: int
    opens_call: bool
    timestep: torch.Tensor
    sigma: torch.Tensor
    next_sigma: torch.Tensor
    sample: torch.Tensor
    velocity: torch.Tensor
    output: torch.Tensor

    def x0(self) -> torch.Tensor:
        """The clean-video prediction. In the last step it is the scheduler's output, which makes the final video."""
        x0 = predict_x0(self.sample, self.velocity, self.sigma).to(self.output.dtype)
        if self.number < self.total:
            return x0
        if self.next_sigma == 0 and not torch.allclose(x0, self.output, rtol=0.02, atol=0.02, equal_nan=True):
            raise ValueError("the x0 rule does not hold for this scheduler: its last output is not the last x0")
        return self.output


class _Wrapper:
    def __init__(self, original: Callable[..., Any], around: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)  # pipelines inspect the signature of `step`
        self._original, self._around = original, around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Callable[..., Any]:
        """A copy of the owner gets its own method, unwatched. LTX-2 copies its scheduler to step the sound."""
        return copy.deepcopy(self._original, memo)


@contextmanager
def watch(owner: Any, method: str, around: Callable[..., Any], *, shared: bool = False) -> Iterator[None]:
    """Route one object's method through `around(original, *args, **kwargs)`, and put back what was there.

    Only a `shared` watch may be opened beside another.
    """
    original, own = getattr(owner, method), vars(owner).get(method)
    if not shared and getattr(original, "trajprobe_watched", False):
        raise ValueError("this pipeline is already being traced; use one `trace` block at a time")
    wrapper = _Wrapper(original, around)
    if not shared:
        vars(wrapper)["trajprobe_watched"] = True
    setattr(owner, method, wrapper)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, method)
        else:
            setattr(owner, method, own)


@contextmanager
def tap(scheduler: Any, on_step: Callable[[Step], None]) -> Iterator[None]:
    """Call `on_step` after each of the scheduler's steps, leaving its inputs and outputs untouched."""
    require_rule(scheduler)
    signature = inspect.signature(type(scheduler).step)

    def around(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(scheduler, *args, **kwargs).arguments
        if given.get("per_token_timesteps") is not None:
            raise ValueError("no x0 rule for a scheduler that is stepped with per-token timesteps")
        opens_call = scheduler.step_index is None
        result = step(*args, **kwargs)
        number = scheduler.step_index
        on_step(
            Step(
                number=number,
                total=len(scheduler.timesteps),
                opens_call=opens_call,
                timestep=given["timestep"],
                sigma=scheduler.sigmas[number - 1],
                next_sigma=scheduler.sigmas[number],
                sample=batched(scheduler, given["sample"]),
                velocity=batched(scheduler, velocity_of(scheduler, given["model_output"])),
                output=batched(scheduler, result[0]),
            )
        )
        return result

    with watch(scheduler, "step", around):
        yield
