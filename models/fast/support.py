"""What the fast paths need of Diffusers and of the compiler, and the way back to stock without it."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch

from trajprobe.models.errors import first_line

CHECKED_DIFFUSERS = ("0.44",)  # whose modules the fast paths have been compared with

Say = Callable[[str], None]


def unknown_diffusers() -> str | None:
    """Why the fast paths are off, if they are."""
    if ".".join(diffusers.__version__.split(".")[:2]) in CHECKED_DIFFUSERS:
        return None
    return f"the fast paths know Diffusers {', '.join(CHECKED_DIFFUSERS)}, not {diffusers.__version__}"


class Compiler:
    """Compiles functions while `on`, which ends with the compiler's first failure."""

    def __init__(self, on: bool, say: Say) -> None:
        self.on, self._say = on, say

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.on:
            return function
        # One graph for all sizes, and no kernel chosen by timing if that changes its sums: so that a sample does not
        # depend on the ones before it.
        compiled = torch.compile(function, dynamic=True, options={"deterministic": True})

        def run(*arguments: Any) -> Any:
            if self.on:
                try:
                    return compiled(*arguments)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self.on = False
                    self._say(f"Going on without torch.compile, which failed: {first_line(error)}")
            return function(*arguments)

        return run
