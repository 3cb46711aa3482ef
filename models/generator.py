"""A loaded model that is ready to sample: its prompts are encoded, its text encoders gone, the rest in place."""

import gc
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from diffusers import attention_backend
from PIL import Image

from trajprobe.models.adapter import Adapter
from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.decoding import Decoder
from trajprobe.models.fast.choice import ATTENTION, OFF, Speed
from trajprobe.models.fast.support import Compiler, Say
from trajprobe.models.resources import Placement


@dataclass(frozen=True)
class Shot:
    """What decides one video, which has the first frame's size."""

    first_frame: np.ndarray
    prompt: str
    noise_seed: int


class Generator:
    def __init__(
        self,
        adapter: Adapter,
        model: Model,
        sampling: Sampling,
        placement: Placement,
        speed: Speed,
        prompts: Iterable[str],
        say: Say,
    ) -> None:
        self.adapter, self.sampling, self.placement, self._speed = adapter, sampling, placement, speed
        self.batch = 1 if speed.stock else model.batch
        self._compiler = Compiler(bool(speed.compile), say)
        adapter.pipe.set_progress_bar_config(disable=True)
        self.texts = self._encode({*prompts, sampling.negative_prompt}, model.text_tokens)
        if not speed.stock:  # before offloading, whose hooks must be the outer ones
            adapter.accelerate(self._compiler)
        self._place()
        self.decoder = Decoder(adapter, stock=speed.stock, compiler=self._compiler, say=say)

    @property
    def fast_paths(self) -> dict[str, str]:
        """How videos are being denoised."""
        paths = {
            "transformer": self.adapter.fast_transformer,
            "attention": self._speed.attention or "native",
            "compile": "on" if self._compiler.on else OFF,
            "conditions": "shared",
            "batch": str(self.batch) if self.batch > 1 else OFF,
        }
        return dict.fromkeys(paths, OFF) if self._speed.stock else paths

    def generate(self, shots: Sequence[Shot]) -> torch.Tensor:
        """Denoise up to `batch` videos, and return their latents.

        A short batch is filled up at its end. Its size changes the rounding, and no sample may depend on the others.
        """
        full, device = [*shots, *[shots[-1]] * (self.batch - len(shots))], self.placement.device
        images = [Image.fromarray(shot.first_frame) for shot in full]
        noise = [torch.Generator("cpu").manual_seed(shot.noise_seed) for shot in full]  # the same on every device
        negative = self.texts[self.sampling.negative_prompt]
        texts = {key: torch.cat([self.texts[shot.prompt][key] for shot in full]) for key in negative}
        texts |= {f"negative_{key}": torch.cat([tensor] * len(full)) for key, tensor in negative.items()}
        with attention_backend(ATTENTION[self._speed.attention]) if self._speed.attention else nullcontext():
            return self.adapter.pipe(
                num_frames=self.sampling.frames,
                num_inference_steps=self.sampling.steps,
                output_type="latent",
                **{key: tensor.to(device) for key, tensor in texts.items()},
                **self.adapter.call_options(images, noise, self.sampling),
            ).frames[: len(shots)]

    def interrupt(self) -> None:
        """Skip the remaining steps of the call in progress."""
        self.adapter.pipe._interrupt = True  # the way that Diffusers documents

    @torch.no_grad()
    def _encode(self, texts: set[str], tokens: int) -> dict[str, dict[str, torch.Tensor]]:
        adapter, device = self.adapter, self.placement.encoder_device
        for name in adapter.text_encoders:
            getattr(adapter.pipe, name).to(device)
        encoded = {
            text: {key: tensor.cpu() for key, tensor in adapter.encode_text(text, tokens, device).items()}
            for text in texts
        }
        for name in adapter.text_encoders:
            setattr(adapter.pipe, name, None)
        gc.collect()
        torch.cuda.empty_cache()
        return encoded

    def _place(self) -> None:
        pipe, placement = self.adapter.pipe, self.placement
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
