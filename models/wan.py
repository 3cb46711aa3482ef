"""The Wan family: Wan 2.2 A14B with its two experts, the 5B, Wan 2.1 and wan-mini."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanPipeline
from PIL import Image

from trajprobe.hooks.tap import watch
from trajprobe.models.adapter import Adapter, Layout, per_channel
from trajprobe.models.catalog import Sampling
from trajprobe.models.fast.support import Compiler


class Wan(Adapter):
    pipelines = (WanImageToVideoPipeline, WanPipeline)
    vae_class = AutoencoderKLWan
    streamed = True
    fast_transformer = "lean modulation"
    fast_conditions = "shared"

    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        mean, std = self._moments(latents)
        return latents / (1.0 / std) + mean  # not `* std`: this rounds as the pipeline does

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        mean, std = self._moments(latents)
        return (latents - mean) * (1.0 / std)

    def _moments(self, like: torch.Tensor) -> list[torch.Tensor]:
        config = self.pipe.vae.config
        return per_channel(like, config.latents_mean, config.latents_std)

    @contextmanager
    def layout(self) -> Iterator[Layout]:
        """The 5B never denoises its first latent frame; the pipeline puts the image's there afterwards."""
        if not (isinstance(self.pipe, WanImageToVideoPipeline) and self.pipe.config.expand_timesteps):
            yield Layout()
            return
        kept: dict[str, torch.Tensor] = {}

        def keep(prepare_latents: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            prepared = prepare_latents(*args, **kwargs)
            _, kept["image"], kept["mask"] = prepared
            return prepared

        with watch(self.pipe, "prepare_latents", keep, shared=True):
            yield Layout(lambda latents: (1 - kept["mask"]) * kept["image"] + kept["mask"] * latents)

    def transformers(self) -> list[torch.nn.Module]:
        return [expert for expert in (self.pipe.transformer, self.pipe.transformer_2) if expert is not None]

    def blocks(self, transformer: Any) -> Sequence[torch.nn.Module]:
        return transformer.blocks

    def video_tokens(self, transformer: Any, given: dict[str, Any], output: Any) -> torch.Tensor:
        sides = zip(given["hidden_states"].shape[2:], transformer.config.patch_size, strict=True)
        return output.unflatten(1, [side // patch for side, patch in sides])

    def expert(self, timestep: torch.Tensor) -> str | None:
        ratio = self.pipe.config.boundary_ratio
        if ratio is None:
            return None
        return "high_noise" if timestep >= ratio * self.pipe.scheduler.config.num_train_timesteps else "low_noise"

    def tile(self, vae: Any, side: int) -> None:
        vae.enable_tiling(side, side, side * 3 // 4, side * 3 // 4)

    @classmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> Wan:
        # The class is named because the 5B is published as text-to-video.
        pipe = WanImageToVideoPipeline.from_pretrained(
            folder,
            vae=cls.load_vae(folder, device),
            scheduler=UniPCMultistepScheduler(
                prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=sampling.shift
            ),
            dtype={"default": getattr(torch, sampling.dtype), "image_encoder": torch.float32},
            use_safetensors=True,
        )
        return cls(pipe)

    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        embeds, _ = self.pipe.encode_prompt(
            text, do_classifier_free_guidance=False, max_sequence_length=tokens, device=device
        )
        return {"prompt_embeds": embeds}

    def accelerate(self, compiler: Compiler) -> None:
        from trajprobe.models.fast import conditions, wan_blocks

        for expert in self.transformers():
            wan_blocks.install(expert, compiler)
        conditions.remember_last_images(self.pipe.vae)
        conditions.allow_batches(self.pipe)

    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        options = {"width": images[0].width, "height": images[0].height, "guidance_scale": sampling.guidance}
        if len(images) == 1:
            return options | {"image": images[0], "generator": noise[0]}
        processor = self.pipe.video_processor
        return options | {"image": processor.numpy_to_pt(processor.pil_to_numpy(images)), "generator": noise}
