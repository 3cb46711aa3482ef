"""What every model family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image

from trajprobe.models.catalog import Sampling
from trajprobe.models.fast.support import Compiler

Completion = Callable[[torch.Tensor], torch.Tensor]


class Adapter(ABC):
    """Wraps a Diffusers pipeline: the user's own for tracing and decoding, or one that `load` made for a study."""

    pipelines: ClassVar[tuple[type, ...]]
    text_encoders: ClassVar[tuple[str, ...]]
    fast_transformer: ClassVar[str]  # what `accelerate` does, for the record

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    @abstractmethod
    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        """The pipeline's latents as the VAE takes them."""

    def completion(self) -> AbstractContextManager[Completion]:
        """While open, gives the function that turns the scheduler's latents into those the pipeline would return."""
        return nullcontext(lambda latents: latents)

    def expert(self, timestep: torch.Tensor) -> str | None:
        """Which of several transformers runs at this timestep."""
        return None

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> "Adapter":
        """Load the pipeline into main memory, with the makers' scheduler and precision."""

    @abstractmethod
    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        """A prompt as the pipeline's keyword arguments."""

    @abstractmethod
    def accelerate(self, compiler: Compiler) -> None:
        """Put the fast paths into a pipeline that `load` made."""

    @abstractmethod
    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        """The family's own keyword arguments for one call, which makes a video of each image."""
