"""Latents to uint8 frames: by the streaming decoder where that is safe, and otherwise by the pipeline's own VAE."""

import warnings

import numpy as np
import torch

from trajprobe.models.adapter import Adapter
from trajprobe.models.fast import decoder, layers
from trajprobe.models.fast.choice import OFF
from trajprobe.models.fast.support import Compiler, Say, unknown_diffusers


class Decoder:
    """Without a `dtype` it is in half precision if the pipeline is, and if the hardware has it."""

    def __init__(
        self,
        adapter: Adapter,
        *,
        stock: bool = False,
        dtype: torch.dtype | None = None,
        compiler: Compiler | None = None,
        say: Say = warnings.warn,
    ) -> None:
        if stock and dtype:
            raise ValueError("stock=True decodes in the VAE's own precision, so it takes no dtype")
        if dtype not in (None, torch.float32, torch.bfloat16, torch.float16):
            raise ValueError(f"dtype must be torch.float32, torch.bfloat16 or torch.float16, not {dtype!r}")
        pipe = adapter.pipe
        self._adapter, self._vae, self._say, self._stock = adapter, pipe.vae, say, stock
        self._device = pipe._execution_device
        self._settled = False  # after one video the way stays the same, or a pair's label could come from the change
        if not stock and (why := unknown_diffusers() or decoder.obstacle(pipe.vae)):
            self._fall_back(why)
        parts = (getattr(pipe, name, None) for name in ("transformer", "transformer_2", "vae"))
        half = any(part.dtype.itemsize < 4 for part in parts if part is not None)
        self._dtype = dtype or (decoder.half_precision(self._device, pipe.vae.dtype) if half else torch.float32)
        self._activate = compiler(layers.activate) if compiler else layers.activate

    @property
    def name(self) -> str:
        return OFF if self._stock else f"streaming, {str(self._dtype).removeprefix('torch.')}"

    def one(self, latents: torch.Tensor) -> np.ndarray:
        """One video's latents, (channels, frames, height, width) or a batch of one."""
        batch = latents[None] if latents.ndim == 4 else latents
        if batch.ndim != 5 or len(batch) != 1:
            raise ValueError(f"expected one video's latents, not the shape {tuple(latents.shape)}; decode latents[i]")
        return self.batch(batch)[0]

    @torch.no_grad()
    def batch(self, latents: torch.Tensor) -> np.ndarray:
        if not self._stock:
            try:
                videos, self._settled = self._streamed(latents), True
                return videos
            except torch.OutOfMemoryError:
                if self._settled or not self._vae.use_tiling:
                    raise
            self._fall_back("whole frames do not fit in memory, and its tiles may")
        scaled = self._adapter.denormalise(latents.to(self._device, self._vae.dtype))
        return _pixels(self._vae.decode(scaled, return_dict=False)[0]).movedim(1, -1).contiguous().cpu().numpy()

    def _streamed(self, latents: torch.Tensor) -> np.ndarray:
        pipe, (batch, _, frames, height, width) = self._adapter.pipe, latents.shape
        side, frames = pipe.vae_scale_factor_spatial, (frames - 1) * pipe.vae_scale_factor_temporal + 1
        videos, done = torch.empty(batch, frames, height * side, width * side, 3, dtype=torch.uint8), 0
        scaled = self._adapter.denormalise(latents.to(self._device, torch.float32)).to(self._dtype)
        for piece in decoder.stream(self._vae, scaled, self._activate):
            videos[:, done : done + piece.shape[1]] = _pixels(piece.float())
            done += piece.shape[1]
        if done != frames:
            raise ValueError(f"the VAE made {done} frames, where its configuration says {frames}")
        return videos.numpy()

    def _fall_back(self, why: str) -> None:
        self._stock = True
        self._say(f"Decoding with the stock VAE, as {why}.")


def _pixels(video: torch.Tensor) -> torch.Tensor:
    """The same arithmetic as Diffusers' PIL output, done where the video is."""
    if not video.sum(dtype=torch.float32).isfinite():
        raise ValueError("the decoded video is not finite (NaN or infinity)")
    return video.mul_(0.5).add_(0.5).clamp_(0, 1).float().mul_(255).round_().to(torch.uint8)
