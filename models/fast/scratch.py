"""Working memory that layers take turns with. On a CPU, fresh memory costs more than the copy that fills it."""

import math

import torch


class Scratch:
    def __init__(self) -> None:
        self._blocks: dict[str, torch.Tensor] = {}

    def __call__(self, name: str, like: torch.Tensor, *shape: int) -> torch.Tensor:
        """An unfilled tensor, valid until this name is asked for again."""
        size = math.prod(shape)
        if name not in self._blocks or len(self._blocks[name]) < size:
            self._blocks.pop(name, None)
            self._blocks[name] = like.new_empty(size)
        return self._blocks[name][:size].view(shape)
