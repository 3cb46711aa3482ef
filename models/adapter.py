"""What every model family provides."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image

from trajprobe.models.catalog import Sampling
from trajprobe.models.fast.choice import OFF
from trajprobe.models.fast.support import Compiler

Conversion = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Layout:
    """Between the latents that the scheduler steps and a video's: (batch, channels, frames, height, width).

    `complete` adds what the scheduler never sees, such as a given first frame. `reduce` undoes it exactly,
    in every value that the pipeline goes on to use.
    """

    complete: Conversion = lambda latents: latents
    reduce: Conversion = lambda latents: latents


def load_part(kind: Any, path: Path, dtype: torch.dtype, **config: Any) -> Any:
    """A model of Diffusers or Transformers, in main memory. They only warn of missing tensors."""
    if hasattr(kind, "load_config") and (found := kind.load_config(path).get("_class_name")) != kind.__name__:
        raise ValueError(f"{path} holds {found}, not {kind.__name__}")
    part, report = kind.from_pretrained(path, dtype=dtype, use_safetensors=True, output_loading_info=True, **config)
    if missing := report["missing_keys"]:
        raise ValueError(f"{path} lacks {len(missing)} of its tensors, such as {min(missing)}")
    return part


def per_channel(like: torch.Tensor, *lists: Sequence[float]) -> list[torch.Tensor]:
    """Each list of figures, ready for arithmetic with a video or its latents."""
    return [torch.tensor(figures).view(1, -1, 1, 1, 1).to(like) for figures in lists]


class Adapter(ABC):
    """Wraps a Diffusers pipeline: the user's own for tracing and decoding, or one that `load` made for a study."""

    pipelines: ClassVar[tuple[type, ...]]
    vae_class: ClassVar[Any]
    streamed: ClassVar[bool] = False  # whether the streaming decoder knows that VAE
    keeps_tiles: ClassVar[bool] = False  # whether the VAE was trained for its own tiles, so that others would harm
    lean_tile: ClassVar[int] = 256  # the largest tiles in which the stock VAE needs less than the streaming decoder
    text_encoders: ClassVar[tuple[str, ...]] = ("text_encoder",)
    fast_transformer: ClassVar[str] = OFF  # what `accelerate` does, for the record
    fast_conditions: ClassVar[str] = OFF

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    @abstractmethod
    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        """The pipeline's latents as the VAE takes them."""

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        """The VAE's latents as the pipeline holds them."""
        raise self._lacks("normalise", "encoding a video")

    def returned(self, latents: torch.Tensor) -> torch.Tensor:
        """Latents as the pipeline returns them, from those that it holds while denoising, as snapshots do."""
        return latents

    def held(self, latents: torch.Tensor) -> torch.Tensor:
        """Undoes `returned`, to rounding."""
        return latents

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        """As the pipeline does: (batch, 3, frames, height, width), from 0 to 1 once clamped. `vae` may be a copy."""
        return vae.decode(self.denormalise(latents.to(vae.dtype)), return_dict=False)[0].mul_(0.5).add_(0.5)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        """The latents of a whole video, from (1, 3, frames, height, width) between -1 and 1, on the model's device."""
        vae = self.pipe.vae
        encode = getattr(vae.encode, "forgetful", vae.encode)  # a fast path knows videos by their first frame alone
        return self.normalise(encode(pixels.to(vae.dtype)).latent_dist.mode().float())

    def layout(self) -> AbstractContextManager[Layout]:
        """Valid while open, for the call in progress."""
        return nullcontext(Layout())

    def transformers(self) -> list[torch.nn.Module]:
        """Every network that runs in a denoising step."""
        return [self.pipe.transformer]

    def blocks(self, transformer: Any) -> Sequence[torch.nn.Module]:
        """A transformer's layers, in the order in which they run."""
        raise self._lacks("blocks", "recording layers")

    def video_tokens(self, transformer: Any, given: dict[str, Any], output: Any) -> torch.Tensor:
        """A layer's output for the video, as a view of (batch, frames, height, width, features).

        `given` holds the keyword arguments of the transformer's pass.
        """
        raise self._lacks("video_tokens", "recording layers")

    def expert(self, timestep: torch.Tensor) -> str | None:
        """Which of several transformers runs at this timestep."""
        return None

    @classmethod
    def vae_dtype(cls, device: str) -> torch.dtype:
        """The makers' precision for the VAE."""
        return torch.float32

    @classmethod
    def load_vae(cls, folder: Path, device: str) -> Any:
        """Load a pipeline's VAE into main memory, set up as its makers do."""
        return load_part(cls.vae_class, folder / "vae", cls.vae_dtype(device))

    @classmethod
    def load_decoding(cls, folder: Path, sampling: Sampling, device: str) -> Adapter:
        """With only the VAE that `load` would give it, on the device."""
        return cls.around(cls.load_vae(folder, device).to(device))

    @classmethod
    def around(cls, vae: Any) -> Adapter:
        """With a pipeline that has no other part, and so can only decode."""
        parameters = inspect.signature(cls.pipelines[0]).parameters
        absent = {name: None for name, parameter in parameters.items() if parameter.default is parameter.empty}
        return cls(cls.pipelines[0](**absent | {"vae": vae}))

    def tile(self, vae: Any, side: int) -> None:
        """Make the VAE work in square tiles of this many pixels, which overlap by a quarter."""
        raise self._lacks("tile", "decoding in less memory")

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> Adapter:
        """Load the pipeline into main memory, with the makers' scheduler and precision."""

    @abstractmethod
    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        """A prompt as the pipeline's keyword arguments."""

    def accelerate(self, compiler: Compiler) -> None:
        """Put the fast paths into a pipeline that `load` made, if the family has any."""
        return None

    @abstractmethod
    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        """The family's own keyword arguments for one call, which makes a video of each image."""

    def call(self, prompts: list[str], **arguments: Any) -> Any:
        """Run a pipeline that `load` made. The arguments include the `encode_text` of these prompts."""
        return self.pipe(**arguments).frames

    def offload_models(self, device: str) -> None:
        """Keep one of the large parts on the device at a time."""
        self.pipe.enable_model_cpu_offload(device=device)

    def _lacks(self, method: str, purpose: str) -> ValueError:
        return ValueError(f"{purpose} needs the method `{method}`, which {type(self).__name__} does not define")
