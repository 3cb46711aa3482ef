"""What every model family provides, and the loading and placement that they share."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.resources import Placement

Completion = Callable[[torch.Tensor], torch.Tensor]


class Adapter(ABC):
    """Wraps a Diffusers pipeline: the user's own for tracing and decoding, or one that `load` made for a study."""

    pipelines: ClassVar[tuple[type, ...]]
    text_encoders: ClassVar[tuple[str, ...]]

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

    def decode(self, latents: torch.Tensor) -> np.ndarray:
        """One video's latents, (channels, frames, height, width) or a batch of one, as uint8 frames."""
        batch = latents[None] if latents.ndim == 4 else latents
        if batch.ndim != 5 or len(batch) != 1:
            raise ValueError(f"expected one video's latents, not the shape {tuple(latents.shape)}; decode latents[i]")
        return self.decode_batch(batch)[0]

    @torch.no_grad()
    def decode_batch(self, batch: torch.Tensor) -> np.ndarray:
        batch = batch.to(self.pipe._execution_device, self.pipe.vae.dtype)
        videos = self.pipe.vae.decode(self.denormalise(batch), return_dict=False)[0]
        if not torch.isfinite(videos).all():
            raise ValueError("the decoded video is not finite (NaN or infinity)")
        # The same arithmetic as Diffusers' PIL output, done where the video is.
        pixels = (videos * 0.5 + 0.5).clamp_(0, 1).float().mul_(255).round_().to(torch.uint8)
        return pixels.permute(0, 2, 3, 4, 1).contiguous().cpu().numpy()

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> "Adapter":
        """Load the pipeline into main memory, with the makers' scheduler and precision."""

    @abstractmethod
    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        """A prompt as the pipeline's keyword arguments."""

    @abstractmethod
    def call_options(self, image: Image.Image, sampling: Sampling) -> dict[str, Any]:
        """The family's own keyword arguments for one call."""


class Generator:
    """A loaded model that is ready to sample: its prompts are encoded, its text encoders gone, the rest in place."""

    def __init__(
        self, adapter: Adapter, model: Model, sampling: Sampling, placement: Placement, prompts: Iterable[str]
    ) -> None:
        self.adapter, self.sampling, self.placement = adapter, sampling, placement
        pipe = adapter.pipe
        pipe.set_progress_bar_config(disable=True)
        for name in adapter.text_encoders:
            getattr(pipe, name).to(placement.encoder_device)
        self.texts: dict[str, dict[str, torch.Tensor]] = {}
        with torch.no_grad():
            for text in {*prompts, sampling.negative_prompt}:
                encoded = adapter.encode_text(text, model.text_tokens, placement.encoder_device)
                self.texts[text] = {key: tensor.cpu() for key, tensor in encoded.items()}
        for name in adapter.text_encoders:
            setattr(pipe, name, None)
        gc.collect()
        torch.cuda.empty_cache()
        if placement.offload == "model":
            pipe.enable_model_cpu_offload(device=placement.device)
        elif placement.offload == "group":
            pipe.enable_group_offload(
                torch.device(placement.device),
                num_blocks_per_group=1,
                use_stream=placement.device != "cpu",
                low_cpu_mem_usage=True,  # or a pinned copy of every weight is kept in RAM
                exclude_modules=[name for name in ("vae", "image_encoder") if getattr(pipe, name) is not None],
            )
        else:
            pipe.to(placement.device)

    def generate(self, first_frame: np.ndarray, prompt: str, noise_seed: int) -> torch.Tensor:
        """Denoise one video of the first frame's size, and return its latents."""
        image, device = Image.fromarray(first_frame), self.placement.device
        negative = self.texts[self.sampling.negative_prompt]
        return self.adapter.pipe(
            image=image,
            num_frames=self.sampling.frames,
            num_inference_steps=self.sampling.steps,
            generator=torch.Generator("cpu").manual_seed(noise_seed),  # the same noise on every device
            output_type="latent",
            **{key: tensor.to(device) for key, tensor in self.texts[prompt].items()},
            **{f"negative_{key}": tensor.to(device) for key, tensor in negative.items()},
            **self.adapter.call_options(image, self.sampling),
        ).frames
