"""Go on from the middle of a denoising, by giving the pipeline its networks' earlier outputs again.

The pipeline then rebuilds all its state itself, bit for bit: the solver's history, a guider's, the sound's latents.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from trajprobe.hooks.tap import watch

Pass = tuple[torch.Tensor, ...]
Tape = list[list[Pass]]  # each step's passes, on the CPU


@contextmanager
def playing(tape: Tape, steps: int, networks: Sequence[Any], scheduler: Any, device: str) -> Iterator[None]:
    """For one call. Of its first `steps`, those on the tape are not computed, and the others are added to it."""
    known = min(len(tape), steps)
    recorded = (one for passes in tape[:known] for one in passes)

    def around(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        done = scheduler.step_index or 0
        if done < known:
            return tuple(tensor.to(device, copy=True) for tensor in next(recorded))
        outputs = run(*args, **kwargs)
        if done < steps:
            tape.extend([[]] * (done == len(tape)))
            tape[done].append(tuple(tensor.to("cpu", copy=True) for tensor in outputs))
        return outputs

    with ExitStack() as watches:
        for network in networks:  # not `forward`, which offloading replaces during a call
            watches.enter_context(watch(network, "_call_impl", around))
        yield


def joined(tapes: Sequence[Tape]) -> Tape:
    """A batch's tape from its videos', as far as they all go."""
    return [
        [tuple(map(torch.cat, zip(*outputs, strict=True))) for outputs in zip(*passes, strict=True)]
        for passes in zip(*tapes, strict=False)
    ]


def part(tape: Tape, row: int, rows: int) -> Tape:
    """One video's tape from its batch's."""
    return [[tuple(tensor.chunk(rows)[row] for tensor in one) for one in passes] for passes in tape]
