"""Forward hooks that reduce each layer's output to one number per token. Layers count from 1."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import Any, Literal

import torch

LayerChoice = Iterable[int] | Literal["all"] | None
Tokens = Callable[[dict[str, Any], Any], torch.Tensor]  # from a pass's keyword arguments and a layer's output


def choose_layers(layers: LayerChoice, total: int) -> list[int]:
    """Sorted; by default all."""
    if layers is None or (isinstance(layers, str) and layers == "all"):
        return list(range(1, total + 1))
    chosen = list(layers) if isinstance(layers, Iterable) else []
    if not chosen or not all(isinstance(layer, Integral) for layer in chosen):
        raise ValueError(f"the layers to record must be a list of whole numbers or 'all', not {layers!r}")
    if outside := [layer for layer in chosen if not 1 <= layer <= total]:
        raise ValueError(f"cannot record layer {outside[0]}: this model's layers are 1 to {total}")
    return sorted(set(map(int, chosen)))


def token_norms(tokens: torch.Tensor) -> torch.Tensor:
    """The L2 norm over the features of (batch, frames, height, width, features), in float32.

    Frame by frame, since a CPU first makes a float32 copy of all that it is given.
    """
    frames = tokens.detach().unbind(1)
    return torch.stack([torch.linalg.vector_norm(frame, dim=-1, dtype=torch.float32) for frame in frames], 1)


@contextmanager
def watch_layers(
    transformer: torch.nn.Module,
    layers: Sequence[torch.nn.Module],
    tokens: Tokens,
    wanted: Callable[[], bool],
    on_pass: Callable[[int, torch.Tensor | None], None],
) -> Iterator[None]:
    """Ask `wanted` before each pass of the transformer. After one in which these layers ran, call `on_pass`.

    It gets the number of videos and, if wanted, their norms on the CPU: (batch, layers, frames, height, width).
    """
    given: dict[str, Any] = {}
    norms: dict[int, torch.Tensor] = {}
    keep, videos = False, 0

    def before(_: Any, arguments: tuple, options: dict[str, Any]) -> None:
        nonlocal given, keep, videos
        given, keep, videos = options, wanted(), 0
        norms.clear()

    def reduce(index: int, _: Any, arguments: tuple, output: Any) -> None:
        nonlocal videos
        if keep or not videos:
            videos = len(own := tokens(given, output))
            if keep:
                norms[index] = token_norms(own)

    def after(*_: Any) -> None:
        nonlocal given
        given = {}
        if videos:
            on_pass(videos, torch.stack(list(norms.values()), 1).cpu() if len(norms) == len(layers) else None)

    eager = torch.compiler.disable
    with ExitStack() as hooks:
        hooks.enter_context(transformer.register_forward_pre_hook(eager(before), with_kwargs=True))
        for index, layer in enumerate(layers):
            hooks.enter_context(layer.register_forward_hook(partial(eager(reduce), index)))
        hooks.enter_context(transformer.register_forward_hook(eager(after)))
        yield
