"""MiniMax-H3, a modular pipeline. It denoises a soundtrack beside the video, which is neither recorded nor kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import cpu_offload_with_hook
from accelerate.hooks import remove_hook_from_module
from diffusers import (
    AutoencoderKLMiniMaxH3,
    MiniMaxH3Blocks,
    MiniMaxH3ModularPipeline,
    MiniMaxH3Scheduler,
    MiniMaxH3Transformer3DModel,
)
from diffusers.modular_pipelines.minimax_h3.before_denoise import patchify_video_latents
from diffusers.modular_pipelines.minimax_h3.decoders import MiniMaxH3VideoDecodeStep
from diffusers.modular_pipelines.minimax_h3.denoise import MiniMaxH3DenoiseLoopWrapper
from diffusers.modular_pipelines.minimax_h3.encoders import MiniMaxH3FL2VATextEncoderStep
from PIL import Image
from transformers import AutoTokenizer, Qwen3VLForConditionalGeneration, Qwen3VLProcessor

from trajprobe.hooks.tap import watch
from trajprobe.models import room
from trajprobe.models.adapter import Adapter, Layout, load_part, per_channel
from trajprobe.models.catalog import Sampling

AUDIO_SHIFT = 3


class StillsProcessor(Qwen3VLProcessor):
    """Without the part for videos, which needs torchvision."""

    def __init__(self, image_processor: Any = None, tokenizer: Any = None, **options: Any) -> None:
        super().__init__(image_processor, tokenizer, **options)


class MiniMax(Adapter):
    pipelines = (MiniMaxH3ModularPipeline,)
    vae_class = AutoencoderKLMiniMaxH3
    keeps_tiles = True
    text_encoders = ()  # it reads each prompt together with its image, so it stays

    _reader: Any  # the text encoder's own pipeline
    _last_read: tuple[object, dict[str, torch.Tensor]] = (None, {})

    def denormalise(self, latents: torch.Tensor) -> torch.Tensor:
        mean, std = per_channel(latents, self.pipe.vae.config.latents_mean, self.pipe.vae.config.latents_std)
        return latents * std + mean

    def normalise(self, latents: torch.Tensor) -> torch.Tensor:
        mean, std = per_channel(latents, self.pipe.vae.config.latents_mean, self.pipe.vae.config.latents_std)
        return (latents - mean) / std

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        video = vae.decode(self.denormalise(latents.float()), return_dict=False)[0].float()
        mean, std = per_channel(video, self.pipe.pixel_mean, self.pipe.pixel_std)
        return video.mul_(std).add_(mean)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        mean, std = per_channel(pixels := pixels.float(), self.pipe.pixel_mean, self.pipe.pixel_std)
        return self.normalise(self.pipe.vae.encode(((pixels + 1) / 2 - mean) / std).latent_dist.mode().float())

    @contextmanager
    def layout(self) -> Iterator[Layout]:
        """The scheduler steps one row for each patch of the video."""
        patch, channels, grid = self.pipe.patch_size, self.pipe.vae_latent_channels, list[int]()

        def keep_grid(get_block_state: Callable[..., Any], state: Any) -> Any:
            grid[:] = map(state.get, ("num_latent_frames", "latent_height", "latent_width"))
            return get_block_state(state)

        def unpack(rows: torch.Tensor) -> torch.Tensor:
            counts = [side // step for side, step in zip(grid, patch, strict=True)]
            patches = rows.reshape(-1, *counts, channels, *patch)
            return patches.permute(0, 4, 1, 5, 2, 6, 3, 7).reshape(-1, channels, *grid)

        def pack(latents: torch.Tensor) -> torch.Tensor:
            return patchify_video_latents(latents, patch).unflatten(0, (len(latents), -1))

        with ExitStack() as watches:
            for loop in _loops(self.pipe._blocks):
                watches.enter_context(watch(loop, "get_block_state", keep_grid, shared=True))
            yield Layout(unpack, pack)

    def transformers(self) -> list[torch.nn.Module]:
        parts = (getattr(self.pipe, name, None) for name in ("transformer", "transformer_ref"))
        return [part for part in parts if part is not None]

    def blocks(self, transformer: Any) -> Sequence[torch.nn.Module]:
        return transformer.transformer_blocks

    def video_tokens(self, transformer: Any, given: dict[str, Any], output: Any) -> torch.Tensor:
        """They end the sequence, after the sound's."""
        first = int(given["audio_indices"][-1]) + 1
        return output[:, first:].unflatten(1, [len(axis.unique()) for axis in given["position_ids"][first:].T])

    @classmethod
    def vae_dtype(cls, device: str) -> torch.dtype:
        """The decoder's. The encoder stays in float32."""
        return torch.float32 if device == "cpu" else torch.float16

    @classmethod
    def around(cls, vae: Any) -> MiniMax:
        return cls(_pipeline(MiniMaxH3VideoDecodeStep(), vae=vae))

    @classmethod
    def load(cls, folder: Path, sampling: Sampling, device: str) -> MiniMax:
        """Part by part: Diffusers' own loading takes what is missing from the hub, and only warns if one fails."""
        dtype, blocks = getattr(torch, sampling.dtype), MiniMaxH3Blocks().get_workflow("fl2va")
        for name in [name for name in blocks.sub_blocks if name.startswith(("text_encoder", "decode"))]:
            blocks.sub_blocks.pop(name)
        adapter = cls(
            pipe := _pipeline(
                blocks,
                vae=cls.load_vae(folder, device),
                transformer=load_part(MiniMaxH3Transformer3DModel, folder / "transformer", dtype),
                scheduler=MiniMaxH3Scheduler(shift=sampling.shift),
                audio_scheduler=MiniMaxH3Scheduler(shift=AUDIO_SHIFT),
            )
        )
        adapter._reader = _pipeline(
            MiniMaxH3FL2VATextEncoderStep(),
            tokenizer=AutoTokenizer.from_pretrained(folder / "tokenizer"),
            processor=StillsProcessor.from_pretrained(folder / "processor"),
            text_encoder=load_part(Qwen3VLForConditionalGeneration, folder / "text_encoder", dtype),
        )
        for loop in _loops(blocks):
            _obey_interrupt(loop)
        pipe.maybe_free_model_hooks = lambda: None  # under `offload_models`, each part makes its own room
        return adapter

    def offload_models(self, device: str) -> None:
        for part in (self.pipe.transformer, self.pipe.vae):  # a second set of hooks would hide the device
            remove_hook_from_module(part)
        _, transformer = cpu_offload_with_hook(self.pipe.transformer, device)
        _, transformer.hook.prev_module_hook = cpu_offload_with_hook(self.pipe.vae, device, transformer)

    def encode_text(self, text: str, tokens: int, device: str) -> dict[str, torch.Tensor]:
        return {}

    def call_options(
        self, images: list[Image.Image], noise: list[torch.Generator], sampling: Sampling
    ) -> dict[str, Any]:
        (image,), (generator,) = images, noise
        return {"image": image, "generator": generator, "width": image.width, "height": image.height}

    def call(self, prompts: list[str], **arguments: Any) -> Any:
        (prompt,), output_type = prompts, arguments.pop("output_type")
        arguments["num_inference_steps"] += 1  # Diffusers counts the sigmas, with the final 0
        self.pipe._interrupt = False
        latents = self.pipe(**arguments, **self._read(prompt, arguments["image"]), output="latents")
        if output_type == "latent":
            return latents
        return self.around(self.pipe.vae).pipe(latents=latents, output_type=output_type, output="videos")

    def _read(self, prompt: str, image: Image.Image) -> dict[str, torch.Tensor]:
        """An instance's seeds follow each other, and share this."""
        if self._last_read[0] != (key := (prompt, image.size, image.tobytes())):
            encoder, wanted = self._reader.text_encoder, ["prompt_embeds", "text_token_tags"]
            with room.visiting(encoder, encoder.model.language_model.layers, self.pipe._execution_device):
                self._last_read = key, self._reader(prompt=prompt, keyframes=[image], output=wanted)
        return self._last_read[1]


def _pipeline(blocks: Any, **parts: Any) -> Any:
    pipe = MiniMaxH3ModularPipeline(blocks)
    pipe.update_components(**parts)
    return pipe


def _loops(blocks: Any) -> Iterator[Any]:
    """The denoising loop of each workflow."""
    if isinstance(blocks, MiniMaxH3DenoiseLoopWrapper):
        yield blocks
    else:
        for block in blocks.sub_blocks.values():
            yield from _loops(block)


def _obey_interrupt(loop: Any) -> None:
    """Skip the remaining steps once the flag is set, as Diffusers' other pipelines do."""
    step = loop.loop_step
    loop.loop_step = lambda pipe, state, **when: (pipe, state) if pipe._interrupt else step(pipe, state, **when)
