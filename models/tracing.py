"""Record what a pipeline predicts while it denoises."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch

from trajprobe.hooks.edits import forget_history
from trajprobe.hooks.steps import StepChoice, View, choose_steps
from trajprobe.hooks.tap import Step, tap
from trajprobe.models.decoding import Decoder
from trajprobe.models.families import adapter_for
from trajprobe.models.steering import Edit


@dataclass(frozen=True)
class Snapshot:
    """One video at one step. `latents` is (1, channels, frames, height, width), on the CPU."""

    step: int
    sigma: float
    expert: str | None
    latents: torch.Tensor


class Trajectory:
    """The snapshots of every video made in a `trace` block.

    Videos are numbered from 0, by call and then by place in the batch. `len(trajectory)` counts them.
    With more than one, say which by `sample=`.
    """

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self.samples: list[dict[int, Snapshot]] = []

    def __len__(self) -> int:
        return len(self.samples)

    def snapshots(self, sample: int | None = None) -> dict[int, Snapshot]:
        """One video's snapshots by step."""
        if not self.samples:
            raise ValueError("nothing was recorded: call the pipeline inside the block, and set its scheduler before")
        if sample is None and len(self) > 1:
            raise ValueError(f"{len(self)} videos were traced; say which with sample=0 to sample={len(self) - 1}")
        return self.samples[sample or 0]

    def video(
        self, step: int, sample: int | None = None, *, stock: bool = False, dtype: torch.dtype | None = None
    ) -> np.ndarray:
        """Decode a snapshot to a uint8 array of (frames, height, width, 3), as `decode` does."""
        snapshots = self.snapshots(sample)
        if step not in snapshots:
            raise ValueError(f"step {step} was not recorded; the recorded steps are {list(snapshots)}")
        return Decoder(adapter_for(self._pipe), stock=stock, dtype=dtype).one(snapshots[step].latents)


@contextmanager
def trace(
    pipe: Any,
    at: StepChoice = None,
    view: View = "x0",
    on_step: Callable[[int], None] | None = None,
    *,
    edit: Edit | None = None,
) -> Iterator[Trajectory]:
    """What does the model take the video to be at step 4? Record its predictions without changing its output.

        with trajprobe.trace(pipe, at=[1, 4, 40]) as trajectory:
            pipe(image=image, prompt=prompt, num_inference_steps=40)
        frames = trajectory.video(4)

    `at` lists steps, counted from 1, or is "all". By default it is 1, 2, 3, 4, 10, 20 and the last step.
    `view="noisy"` records the latent that each step leaves behind instead of the clean-video prediction x0.
    `on_step` is called with the number of every finished step.
    `edit`, such as `add_noise([4], 0.5)`, does change the output. A step's snapshot is from before its edit.

    Only latents are kept, on the CPU. Decoding waits for `video`, so it never competes with the transformer.
    """
    if view not in get_args(View):
        raise ValueError(f"unknown view {view!r}; choose x0 or noisy")
    if at is not None and not isinstance(at, str):
        at = list(at)
    adapter = adapter_for(pipe)
    trajectory = Trajectory(pipe)
    wanted: list[int] = []

    def record(step: Step) -> None:
        batch = len(step.output)
        if step.opens_call:
            wanted[:] = choose_steps(at, step.total)
            if late := [number for number in (edit.steps if edit else ()) if not 1 <= number < step.total]:
                raise ValueError(f"cannot edit after step {late[0]}: give steps before the last, {step.total}")
            trajectory.samples.extend({} for _ in range(batch))
        if step.number in wanted:
            latents, sigma = (step.x0(), step.sigma) if view == "x0" else (step.output, step.next_sigma)
            expert, videos = adapter.expert(step.timestep), layout.complete(latents).split(1)
            for snapshots, one in zip(trajectory.samples[-batch:], videos, strict=True):
                snapshots[step.number] = Snapshot(step.number, float(sigma), expert, one.detach().to("cpu", copy=True))
        if edit and step.number in edit.steps:
            edit.change(step, layout)
            forget_history(pipe.scheduler)
        if on_step:
            on_step(step.number)

    with tap(pipe.scheduler, record), adapter.layout() as layout:
        yield trajectory


def decode(pipe: Any, latents: torch.Tensor, *, stock: bool = False, dtype: torch.dtype | None = None) -> np.ndarray:
    """One video's latents, as the pipeline returns them for `output_type="latent"`, as uint8 frames.

    A streaming decoder reads the VAE's weights. It works in `dtype`: by default, half precision if the pipeline is
    in half precision and the hardware has it. `stock=True` calls the VAE itself, for the pipeline's very pixels.
    """
    adapter = adapter_for(pipe)
    return Decoder(adapter, stock=stock, dtype=dtype).one(adapter.held(latents))
