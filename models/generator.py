"""A loaded model that is ready to sample: its prompts are encoded, its text encoders gone, the rest in place."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import attention_backend
from diffusers.hooks import HookRegistry
from PIL import Image

from trajprobe.models import room
from trajprobe.models.adapter import Adapter
from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.decoding import Decoder
from trajprobe.models.fast.choice import ATTENTION, OFF, Speed
from trajprobe.models.fast.support import Compiler, Say
from trajprobe.models.resources import Placement

_GROUP_HOOKS = ("group_offloading", "layer_execution_tracker", "lazy_prefetch_group_offloading")  # Diffusers' names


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
        self.adapter, self.model, self.sampling, self.placement, self._say = adapter, model, sampling, placement, say
        adapter.pipe.set_progress_bar_config(disable=True)
        self.texts = self._encode({*prompts, sampling.negative_prompt}, model.text_tokens)
        self._prepare(speed)

    def accelerate(self, speed: Speed) -> None:
        """Turn a stock generator into the one that `speed` would have made, without loading its weights again."""
        if not self._speed.stock:
            raise ValueError("the fast paths are already in place")
        for part in self.adapter.pipe.components.values():
            if self.placement.offload == "group" and isinstance(part, torch.nn.Module):
                for name in _GROUP_HOOKS:
                    HookRegistry.check_if_exists_or_initialize(part).remove_hook(name)
        self._prepare(speed)

    @property
    def fast_paths(self) -> dict[str, str]:
        """How videos are being denoised."""
        paths = {
            "transformer": self.adapter.fast_transformer,
            "attention": self._speed.attention or "native",
            "compile": "on" if self._compiler.on and self.adapter.fast_transformer != OFF else OFF,
            "conditions": self.adapter.fast_conditions,
            "batch": str(self.batch) if self.batch > 1 else OFF,
        }
        return dict.fromkeys(paths, OFF) if self._speed.stock else paths

    def generate(self, shots: Sequence[Shot]) -> torch.Tensor:
        """Denoise up to `batch` videos, and return their latents as the pipeline does.

        A short batch is filled up at its end. Its size changes the rounding, and no sample may depend on the others.
        """
        return self._call(shots, "latent")[: len(shots)]

    def render(self, shot: Shot) -> np.ndarray:
        """The video as the pipeline itself decodes it: (frames, height, width, 3), from 0 to 1."""
        return self._call([shot], "np")[0]

    def interrupt(self) -> None:
        """Skip the remaining steps of the call in progress."""
        self.adapter.pipe._interrupt = True  # the way that Diffusers documents

    def _call(self, shots: Sequence[Shot], output_type: str) -> Any:
        full, device = [*shots, *[shots[-1]] * (self.batch - len(shots))], self.placement.device
        images = [Image.fromarray(shot.first_frame) for shot in full]
        noise = [torch.Generator("cpu").manual_seed(shot.noise_seed) for shot in full]  # the same on every device
        negative = self.texts[self.sampling.negative_prompt]
        texts = {key: torch.cat([self.texts[shot.prompt][key] for shot in full]) for key in negative}
        texts |= {f"negative_{key}": torch.cat([tensor] * len(full)) for key, tensor in negative.items()}
        with attention_backend(ATTENTION[self._speed.attention]) if self._speed.attention else nullcontext():
            return self.adapter.call(
                [shot.prompt for shot in full],
                num_frames=self.sampling.frames,
                num_inference_steps=self.sampling.steps,
                output_type=output_type,
                **{key: tensor.to(device) for key, tensor in texts.items()},
                **self.adapter.call_options(images, noise, self.sampling),
            )

    def _prepare(self, speed: Speed) -> None:
        self._speed, self._compiler = speed, Compiler(bool(speed.compile), self._say)
        self.batch = 1 if speed.stock else self.model.batch
        if not speed.stock:  # before offloading, whose hooks must be the outer ones
            self.adapter.accelerate(self._compiler)
        self._place()
        self.decoder = Decoder(self.adapter, stock=speed.stock, compiler=self._compiler, say=self._say)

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
        room.free_caches()
        return encoded

    def _place(self) -> None:
        pipe, placement = self.adapter.pipe, self.placement
        if placement.offload == "model":
            self.adapter.offload_models(placement.device)
        elif placement.offload == "group":
            for part in pipe.components.values():
                if part in self.adapter.transformers():
                    part.enable_group_offload(
                        torch.device(placement.device),
                        num_blocks_per_group=1,
                        use_stream=placement.device != "cpu",
                        low_cpu_mem_usage=True,  # or a pinned copy of every weight is kept in RAM
                    )
                elif isinstance(part, torch.nn.Module):
                    part.to(placement.device)
        else:
            pipe.to(placement.device)
