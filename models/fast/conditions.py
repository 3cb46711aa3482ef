"""Encode each first frame once, and let a batch have one for each video."""

from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional


def remember_last_images(vae: Any) -> None:
    """An instance's seeds follow each other, and share its latents. What is encoded is an image and blank frames."""
    encode, known = vae.encode, {}

    def remembering(videos: torch.Tensor) -> Any:
        nonlocal known
        keys = [(video.shape, video[:, 0].float().cpu().numpy().tobytes()) for video in videos]
        if not all(key in known for key in keys):
            known = dict(zip(keys, encode(videos).latent_dist.mode(), strict=True))
        return SimpleNamespace(latents=torch.stack([known[key] for key in keys]))  # a form that the pipelines take

    vars(remembering)["forgetful"] = encode
    vae.encode = remembering


def allow_batches(pipe: Any) -> None:
    """For a Wan pipeline whose VAE remembers. Left alone, it would give every image of a batch to each video."""
    prepare = pipe.prepare_latents

    def prepare_each(images: torch.Tensor, count: int, *others: Any) -> Any:
        if count == 1:
            return prepare(images, count, *others)
        *shape, frames, dtype, device, noise, _, _ = others
        pipe.vae.encode(functional.pad(images[:, :, None], (0, 0, 0, 0, 0, frames - 1)))  # faster together
        each = [
            prepare(one[None], 1, *shape, frames, dtype, device, own) for one, own in zip(images, noise, strict=True)
        ]
        return tuple(map(torch.cat, zip(*each, strict=True)))

    pipe.prepare_latents = prepare_each
