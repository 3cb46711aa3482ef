"""Record how strongly each layer of a pipeline's transformers responds at each place in the video."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from trajprobe.hooks.layers import LayerChoice, choose_layers, watch_layers
from trajprobe.hooks.steps import StepChoice, choose_steps
from trajprobe.models.families import adapter_for


class Activations:
    """The maps of every video made in an `activations` block, by step. Videos are numbered as in a `Trajectory`."""

    def __init__(self, layers: list[int]) -> None:
        self.layers = layers
        self.samples: list[dict[int, np.ndarray]] = []

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def steps(self) -> list[int]:
        return sorted({step for maps in self.samples for step in maps})

    def at(self, step: int, sample: int | None = None) -> np.ndarray:
        """A float32 array of (layers, frames, height, width), on the transformer's grid of tokens."""
        if not self.samples:
            raise ValueError("nothing was recorded: call the pipeline inside the block, and compile it only there")
        if len(self) > 1 if sample is None else not -len(self) <= sample < len(self):
            raise ValueError(f"say which of the {len(self)} videos, with sample=0 to sample={len(self) - 1}")
        if step not in (maps := self.samples[sample or 0]):
            raise ValueError(f"step {step} has no maps; the steps that do are {list(maps)}")
        return maps[step]


class _Recorder:
    """Tells calls and steps apart by the scheduler's state, which leaves `scheduler.step` free for `trace`."""

    def __init__(self, pipe: Any, at: StepChoice, maps: Activations) -> None:
        self._pipe, self._at, self._maps = pipe, at, maps
        self._timesteps: torch.Tensor | None = None
        self._steps: list[int] = []
        self._step = 0
        self._videos: list[dict[int, np.ndarray]] = []

    def wanted(self) -> bool:
        """Only a step's first pass is: it is the conditional one."""
        scheduler = self._pipe.scheduler
        if not hasattr(scheduler, "step_index"):
            raise ValueError(f"cannot record layers with {type(scheduler).__name__}, which does not count its steps")
        if scheduler.timesteps is not self._timesteps:  # each call sets them anew
            self._steps = choose_steps(self._at, len(scheduler.timesteps))
            self._timesteps, self._step, self._videos = scheduler.timesteps, 0, []
        before, self._step = self._step, (scheduler.step_index or scheduler.begin_index or 0) + 1
        return self._step != before and self._step in self._steps

    def keep(self, videos: int, norms: torch.Tensor | None) -> None:
        if not self._videos:
            self._videos = [{} for _ in range(videos)]
            self._maps.samples.extend(self._videos)
        if norms is not None:
            for maps, one in zip(self._videos, norms.numpy(), strict=True):
                maps[self._step] = one


@contextmanager
def activations(pipe: Any, at: StepChoice = None, layers: LayerChoice = None) -> Iterator[Activations]:
    """Where is each layer active at step 4? Record the norm of every video token, without changing the output.

        with trajprobe.activations(pipe, at=[1, 4]) as maps:
            pipe(image=image, prompt=prompt, num_inference_steps=40)
        norms = maps.at(4)

    `at` is as for `trace`. `layers` lists layers, counted from 1; by default it is all of them.
    With guidance, the conditional pass is recorded. No hidden state is kept.
    """
    adapter = adapter_for(pipe)
    transformers = adapter.transformers()
    maps = Activations(choose_layers(layers, min(len(adapter.blocks(one)) for one in transformers)))
    recorder = _Recorder(pipe, at if at is None or isinstance(at, str) else list(at), maps)
    with ExitStack() as hooks:
        for transformer in transformers:
            blocks = [adapter.blocks(transformer)[layer - 1] for layer in maps.layers]
            tokens = partial(adapter.video_tokens, transformer)
            hooks.enter_context(watch_layers(transformer, blocks, tokens, recorder.wanted, recorder.keep))
        yield maps
