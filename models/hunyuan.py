"""HunyuanVideo-1.5."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKLHunyuanVideo15,
    FlowMatchEulerDiscreteScheduler,
    HunyuanVideo15ImageToVideoPipeline,
    HunyuanVideo15Pipeline,
)
from PIL import Image

from trajprobe.models.adapter import Adapter
from trajprobe.models.catalog import Sampling
from trajprobe.models.fast.support import Compiler

_TEXT_ARGUMENTS = ("prompt_embeds", "prompt_embeds_mask", "prompt_embeds_2", "prompt_embeds_mask_2")


class Hunyuan(Adapter):
    pipelines = (HunyuanVideo15ImageToVideoPipeline, HunyuanVideo15Pipeline)
    vae_class = AutoencoderKLHunyuanVideo15
    streamed = True
    lean_tile = 128  # it takes all of a tile's frames at once
    text_encoders = ("text_encoder", "text_encoder_2")
    fast_transformer = "no padding or mask"
    fast_conditions = "shared"

    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        return latents / self.pipe.vae.config.scaling_factor

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        return latents * self.pipe.vae.config.scaling_factor

    def blocks(self, transformer: Any) -> Sequence[torch.nn.Module]:
        return transformer.transformer_blocks

    def video_tokens(self, transformer: Any, given: dict[str, Any], output: Any) -> torch.Tensor:
        config, (frames, height, width) = transformer.config, given["hidden_states"].shape[2:]
        grid = (frames // config.patch_size_t, height // config.patch_size, width // config.patch_size)
        return output[0].unflatten(1, grid)

    def tile(self, vae: Any, side: int) -> None:
        latent = side // vae.spatial_compression_ratio
        vae.enable_tiling(side, side, latent, latent, 0.25)

    @classmethod
    def vae_dtype(cls, device: str) -> torch.dtype:
        return torch.float32 if device == "cpu" else torch.float16

    @classmethod
    def load_vae(cls, folder: Path, device: str) -> Any:
        vae = super().load_vae(folder, device)
        vae.enable_tiling()  # as the makers do, for the encoder and for the stock decoder's 50 GB at 720p
        return vae

    @classmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> Hunyuan:
        pipe = HunyuanVideo15ImageToVideoPipeline.from_pretrained(
            folder,
            vae=cls.load_vae(folder, device),
            scheduler=FlowMatchEulerDiscreteScheduler(shift=sampling.shift),
            dtype=getattr(torch, sampling.dtype),
            use_safetensors=True,
        )
        pipe.guider = pipe.guider.new(guidance_scale=sampling.guidance)
        # The pipeline would crop the image to a bucket. Ours is already fitted, so it keeps its size.
        pipe.video_processor.calculate_default_height_width = lambda height, width, target_size: (height, width)
        _step_in_float32(pipe)
        return cls(pipe)

    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        self.pipe.tokenizer_max_length = tokens
        return dict(zip(_TEXT_ARGUMENTS, self.pipe.encode_prompt(text, device=device), strict=True))

    def accelerate(self, compiler: Compiler) -> None:
        from trajprobe.models.fast import conditions, hunyuan_blocks

        hunyuan_blocks.install(self.pipe.transformer, compiler)
        conditions.remember_last_images(self.pipe.vae)

    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        (image,), (generator,) = images, noise
        return {"image": image, "generator": generator}


def _step_in_float32(pipe: Any) -> None:
    """Keep latents and timesteps in float32 around a half-precision transformer, as the makers' code does.

    Diffusers keeps both in the transformer's dtype. In bfloat16 the first steps are then too small to change
    nearly half of the latent values, and neighbouring timesteps round to the same number.
    """
    dtype, prepare_latents = pipe.transformer.dtype, pipe.prepare_latents
    pipe.prepare_latents = lambda **options: prepare_latents(**options | {"dtype": torch.float32})
    for entry in (pipe.transformer.x_embedder, pipe.transformer.time_embed.timestep_embedder):
        entry.register_forward_pre_hook(lambda _, inputs: (inputs[0].to(dtype), *inputs[1:]))
    pipe.transformer.proj_out.register_forward_hook(lambda _, inputs, output: output.float())
