"""Latents to uint8 frames: by the streaming decoder where that is safe, and otherwise by the pipeline's own VAE."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from trajprobe.models import room
from trajprobe.models.adapter import Adapter
from trajprobe.models.fast import decoder, layers
from trajprobe.models.fast.choice import OFF
from trajprobe.models.fast.support import Compiler, Say, unknown_diffusers
from trajprobe.models.room import is_out_of_memory

__all__ = ["Decoder", "is_out_of_memory"]

TILES = (256, 128)  # pixels a side


@dataclass(frozen=True)
class _Way:
    """What has been given up to save memory. Only tiles change the pixels by more than rounding."""

    single_videos: bool = False
    single_frames: bool = False
    transformers_away: bool = False
    tiles_away: bool = False
    tile: int | None = None


class Decoder:
    """Without a `dtype` it is in half precision if the hardware has it, and the pipeline is or `half` says so."""

    def __init__(
        self,
        adapter: Adapter,
        *,
        stock: bool = False,
        dtype: torch.dtype | None = None,
        half: bool = False,
        compiler: Compiler | None = None,
        say: Say = warnings.warn,
    ) -> None:
        if stock and dtype:
            raise ValueError("stock=True decodes in the VAE's own precision, so it takes no dtype")
        if dtype not in (None, torch.float32, torch.bfloat16, torch.float16):
            raise ValueError(f"dtype must be torch.float32, torch.bfloat16 or torch.float16, not {dtype!r}")
        pipe = adapter.pipe
        self._adapter, self._vae, self._say, self._stock = adapter, pipe.vae, say, stock or not adapter.streamed
        self._device = pipe._execution_device
        self.at_once = 1  # snapshots in a batch of `videos`
        self._way = _Way()
        self._shape: torch.Size | None = None  # of the latest latents, which decides what would save memory
        if dtype and not adapter.streamed:
            say(f"Decoding in the VAE's own precision, as there is no streaming decoder for {type(pipe.vae).__name__}.")
        if not self._stock and (why := unknown_diffusers() or decoder.obstacle(pipe.vae)):
            self._stock = True
            say(f"Decoding with the stock VAE, as {why}.")
        self._transformers = list[Any](part for part in adapter.transformers() if part is not None)
        half = half or any(part.dtype.itemsize < 4 for part in (*self._transformers, pipe.vae))
        self._dtype = dtype or (decoder.half_precision(self._device, pipe.vae.dtype) if half else torch.float32)
        self._activate = compiler(layers.activate) if compiler else layers.activate

    @property
    def name(self) -> str:
        """Under one name, pixels differ by rounding at most."""
        if self._way.tile:
            return f"stock, tiles of {self._way.tile}"
        return OFF if self._stock else f"streaming, {str(self._dtype).removeprefix('torch.')}"

    def one(self, latents: torch.Tensor) -> np.ndarray:
        """One video's latents, (channels, frames, height, width) or a batch of one. It uses less memory if it must."""
        batch = latents[None] if latents.ndim == 4 else latents
        if batch.ndim != 5 or len(batch) != 1:
            raise ValueError(f"expected one video's latents, not the shape {tuple(latents.shape)}; decode latents[i]")
        while True:
            try:
                return next(self.videos(batch))
            except Exception as error:
                if not (is_out_of_memory(error) and self._leaner()):
                    raise
            self.use_less()

    def videos(self, latents: torch.Tensor) -> Iterator[np.ndarray]:
        """One sample's snapshots, all decoded alike, or a pair's label could come from the change.

        Out of memory is raised. Call `use_less` once the error is let go of, and begin the sample again.
        """
        self._shape, way = latents.shape, self._way
        batches = latents.split(1 if way.single_videos else self.at_once)
        videos = (video for batch in batches for video in self.batch(batch))
        if way.transformers_away:  # all before the first is given, so that they are back whatever the caller does
            with room.moved_off(self._transformers, self._device):
                videos = (video for video in list(videos))
        for video in videos:
            if self._way is not way:
                raise RuntimeError("the way of decoding changed within a sample")
            yield video

    def use_less(self) -> bool:
        """Take the next leaner way from now on. False if there is none."""
        room.free_caches()
        if not (leaner := self._leaner()):
            return False
        self._way, how = leaner
        self._say(f"Decoding ran out of memory; going on {how}.")
        return True

    def _leaner(self) -> tuple[_Way, str] | None:
        way, vae = self._way, self._vae
        count, _, _, *sides = self._shape or (self.at_once, 0, 0, 0, 0)
        if not way.single_videos and min(count, self.at_once) > 1:
            return replace(way, single_videos=True), "one snapshot at a time"
        if not (way.single_frames or way.tile or self._stock):
            return replace(way, single_frames=True), "one frame at a time"
        if not way.transformers_away and room.movable(self._transformers, self._device):
            return replace(way, transformers_away=True), "with the transformer off the GPU while decoding"
        if type(vae) is not self._adapter.vae_class or vars(vae).keys() & {"decode", "_decode", "tiled_decode"}:
            return None  # a copy of it would not decode in tiles
        if self._adapter.keeps_tiles:
            return None if way.tiles_away else (replace(way, tiles_away=True), "with the tiles joined in main memory")
        span = way.tile or max(sides) * vae.spatial_compression_ratio
        if self._stock and vae.use_tiling:
            span = min(span, max(vae.tile_sample_min_height, vae.tile_sample_min_width))
        helpful = (side for side in TILES if side < span and (self._stock or side <= self._adapter.lean_tile))
        if tile := next(helpful, None):
            return replace(way, tile=tile), f"with the stock VAE in tiles of {tile} pixels, which changes the picture"
        return None

    @torch.no_grad()
    def batch(self, latents: torch.Tensor) -> np.ndarray:
        if not (self._stock or self._way.tile):
            return self._streamed(latents)
        # The same weights. The tiles must not reach the encoder, nor the cache of a failed decode outlive it.
        vae = copy.copy(self._vae)
        if self._way.tile or self._way.tiles_away:
            # Tiles are joined in main memory: that takes over four times the video's size, however small they are.
            vars(vae)["decoder"] = lambda *inputs, **options: self._vae.decoder(*inputs, **options).cpu()
        if self._way.tile:
            self._adapter.tile(vae, self._way.tile)
        return _pixels(self._adapter.decode(vae, latents.to(self._device))).movedim(1, -1).contiguous().cpu().numpy()

    def _streamed(self, latents: torch.Tensor) -> np.ndarray:
        pipe, (batch, _, frames, height, width) = self._adapter.pipe, latents.shape
        side, frames = pipe.vae_scale_factor_spatial, (frames - 1) * pipe.vae_scale_factor_temporal + 1
        videos, done = torch.empty(batch, frames, height * side, width * side, 3, dtype=torch.uint8), 0
        scaled = self._adapter.denormalise(latents.to(self._device, torch.float32)).to(self._dtype)
        for piece in decoder.stream(self._vae, scaled, self._activate, single_frames=self._way.single_frames):
            videos[:, done : done + piece.shape[1]] = _pixels(piece.float().mul_(0.5).add_(0.5))
            done += piece.shape[1]
        if done != frames:
            raise ValueError(f"the VAE made {done} frames, where its configuration says {frames}")
        return videos.numpy()


def _pixels(video: torch.Tensor) -> torch.Tensor:
    """From 0 to 1, by the same arithmetic as Diffusers' PIL output, done where the video is."""
    if not video.sum(dtype=torch.float32).isfinite():
        raise ValueError("the decoded video is not finite (NaN or infinity)")
    return video.clamp_(0, 1).float().mul_(255).round_().to(torch.uint8)
