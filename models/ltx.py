"""LTX-2, in one stage. It denoises a soundtrack beside the video, which is neither recorded nor kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKLLTX2Video,
    FlowMatchEulerDiscreteScheduler,
    LTX2ImageToVideoPipeline,
    LTX2Pipeline,
    LTX2VideoTransformer3DModel,
)
from PIL import Image
from torch.nn import functional

from trajprobe.hooks.tap import watch
from trajprobe.models.adapter import Adapter, Layout, load_part
from trajprobe.models.catalog import Sampling
from trajprobe.models.fast.support import Compiler

LAST_SIGMA = 0.1
# The makers' other guidance, as (with guidance, without). Diffusers' defaults are those of later releases.
_GUIDANCE = {
    "audio_guidance_scale": (7, 1),
    "stg_scale": (1, 0),
    "audio_stg_scale": (1, 0),
    "modality_scale": (3, 1),
    "audio_modality_scale": (3, 1),
    "guidance_rescale": (0.7, 0),
    "audio_guidance_rescale": (0.7, 0),
    "spatio_temporal_guidance_blocks": ([29], None),
}


class Ltx(Adapter):
    pipelines = (LTX2ImageToVideoPipeline, LTX2Pipeline)
    vae_class = AutoencoderKLLTX2Video

    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        vae = self.pipe.vae
        return self.pipe._denormalize_latents(latents, vae.latents_mean, vae.latents_std, vae.config.scaling_factor)

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        vae = self.pipe.vae
        return self.pipe._normalize_latents(latents, vae.latents_mean, vae.latents_std, vae.config.scaling_factor)

    returned, held = denormalise, normalise

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        """With no noise added, as by the pipeline's defaults."""
        latents = self.denormalise(latents.to(vae.dtype))
        timestep = latents.new_zeros(len(latents)) if vae.config.timestep_conditioning else None
        return vae.decode(latents, timestep, return_dict=False)[0].mul_(0.5).add_(0.5)

    @contextmanager
    def layout(self) -> Iterator[Layout]:
        """From an image, the scheduler steps the frames after the first. From text alone, it steps tokens."""
        pipe, kept = self.pipe, dict[str, Any]()
        patches = pipe.transformer_spatial_patch_size, pipe.transformer_temporal_patch_size

        def keep_latents(prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            kept["prepared"] = prepare(*args, **kwargs)
            return kept["prepared"]

        def keep_grid(prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            kept["grid"] = args[1:4]
            return prepare(*args, **kwargs)

        def unpack(tokens: torch.Tensor) -> torch.Tensor:
            return pipe._unpack_latents(tokens, *kept["grid"], *patches)

        def with_image(latents: torch.Tensor) -> torch.Tensor:
            return torch.cat([unpack(kept["prepared"][0])[:, :, :1].to(latents), latents], 2)

        with (
            watch(pipe, "prepare_latents", keep_latents, shared=True),
            watch(pipe.transformer.rope, "prepare_video_coords", keep_grid, shared=True),
        ):
            if isinstance(pipe, LTX2ImageToVideoPipeline):
                yield Layout(with_image, lambda latents: latents[:, :, 1:])
            else:
                yield Layout(unpack, lambda latents: pipe._pack_latents(latents, *patches))

    def blocks(self, transformer: Any) -> Sequence[torch.nn.Module]:
        return transformer.transformer_blocks

    def video_tokens(self, transformer: Any, given: dict[str, Any], output: Any) -> torch.Tensor:
        """A step's first pass holds the negative prompt's rows and then the prompt's. Its others are perturbed."""
        tokens = output[0].unflatten(1, (given["num_frames"], given["height"], given["width"]))
        perturbed = given["isolate_modalities"] or given["spatio_temporal_guidance_blocks"]
        return tokens.chunk(2)[1] if self.pipe.do_classifier_free_guidance and not perturbed else tokens

    def tile(self, vae: Any, side: int) -> None:
        stride, decoder, ratio = side * 3 // 4, vae.decoder, vae.spatial_compression_ratio
        vae.enable_tiling(side, side, tile_sample_stride_height=stride, tile_sample_stride_width=stride)

        def decode_tile(latents: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
            """The last of a row may be one latent wide, which the decoder cannot pad by reflection."""
            height, width = latents.shape[3:]
            doubled = latents.expand(-1, -1, -1, max(height, 2), max(width, 2))
            return decoder(doubled, *args, **kwargs)[..., : height * ratio, : width * ratio]

        vars(vae)["decoder"] = decode_tile

    @classmethod
    def load_decoding(cls, folder: Path, sampling: Sampling, device: str) -> Adapter:
        return cls.around(load_part(cls.vae_class, folder / "vae", getattr(torch, sampling.dtype)).to(device))

    @classmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> Ltx:
        dtype = getattr(torch, sampling.dtype)  # the VAE's too: the pipeline gives it the image in that
        # The class is named because the model is published as text-to-video.
        pipe = LTX2ImageToVideoPipeline.from_pretrained(
            folder,
            vae=load_part(cls.vae_class, folder / "vae", dtype),
            # Without this switch, which adds no weights, the pass that should skip a block's attention skips nothing.
            transformer=load_part(LTX2VideoTransformer3DModel, folder / "transformer", dtype, perturbed_attn=True),
            scheduler=FlowMatchEulerDiscreteScheduler(
                shift=sampling.shift, shift_terminal=LAST_SIGMA if sampling.steps > 1 else None
            ),
            dtype=dtype,
            use_safetensors=True,
        )
        return cls(pipe)

    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        """Without the padding, which is masked out later. With it, each prompt would take 385 MB."""
        embeds, mask, _, _ = self.pipe.encode_prompt(
            text, do_classifier_free_guidance=False, max_sequence_length=tokens, device=device
        )
        return {"prompt_embeds": embeds[:, mask[0].bool()], "prompt_attention_mask": mask}

    def accelerate(self, compiler: Compiler) -> None:
        """Only the attention back end changes. The prompt's attention has a mask, which the faster ones refuse."""
        blocks = self.pipe.transformer.transformer_blocks
        masked = [one for block in blocks for one in (block.attn2, block.audio_attn2)]
        for part in (self.pipe.connectors, *masked):
            for module in part.modules():
                if hasattr(module, "processor"):
                    module.set_attention_backend("native")

    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        (image,), (generator,) = images, noise
        return {name: values[sampling.guidance == 1] for name, values in _GUIDANCE.items()} | {
            "image": image,
            "generator": generator,
            "width": image.width,
            "height": image.height,
            "guidance_scale": sampling.guidance,
            "use_cross_timestep": False,
        }

    def call(self, prompts: list[str], **arguments: Any) -> Any:
        tokens = arguments["prompt_attention_mask"].shape[1]
        for name in ("prompt_embeds", "negative_prompt_embeds"):
            arguments[name] = functional.pad(arguments[name], (0, 0, tokens - arguments[name].shape[1], 0))
        return super().call(prompts, **arguments)
