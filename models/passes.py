"""Record each pass of a pipeline's transformers, and replay a recording's inputs.

Rounding differences grow from step to step. Two ways of denoising can be held to a tight tolerance only if each pass of
both starts from the same input.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class Pass:
    """One branch of one step, on the CPU. `given` is the pipeline's input: the latents, then any conditions."""

    expert: str
    given: torch.Tensor
    output: torch.Tensor


def experts(pipe: Any) -> dict[str, torch.nn.Module]:
    if (second := getattr(pipe, "transformer_2", None)) is None:
        return {"transformer": pipe.transformer}
    return {"high-noise expert": pipe.transformer, "low-noise expert": second}


@contextmanager
def recording(pipe: Any, row: int = 0, inputs: Sequence[torch.Tensor] | None = None) -> Iterator[list[Pass]]:
    """The passes of one video in the batch. With `inputs`, each pass runs on the next of them instead of its own."""
    passes: list[Pass] = []
    given: list[torch.Tensor] = []

    def before(_: Any, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        states = options["hidden_states"]
        given.append(states[row].to("cpu", copy=True))
        if inputs is not None:
            states = states.clone()
            states[row] = inputs[len(passes)]
        return arguments, options | {"hidden_states": states}

    def after(expert: str, _: Any, arguments: tuple, result: tuple[torch.Tensor]) -> None:
        passes.append(Pass(expert, given.pop(), result[0][row].to("cpu", copy=True)))

    with ExitStack() as hooks:
        for name, expert in experts(pipe).items():
            hooks.enter_context(expert.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(expert.register_forward_hook(partial(after, name)))
        yield passes


def nudged(passes: Sequence[Pass], dtype: torch.dtype) -> list[torch.Tensor]:
    """Their inputs, rounded a little differently: some of the values move to a neighbour in `dtype`."""
    noise, most = torch.Generator().manual_seed(0), torch.finfo(dtype).eps / 2
    factors = (1 + torch.empty(one.given.shape).double().uniform_(-most, most, generator=noise) for one in passes)
    return [(one.given.double() * factor).to(one.given.dtype) for one, factor in zip(passes, factors, strict=True)]
