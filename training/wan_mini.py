"""Train wan-mini: first the VAE, then the transformer on its latents.

    python training/wan_mini.py WORK_DIR

Each stage is kept in WORK_DIR and skipped if it is there. The finished pipeline is WORK_DIR/wan-mini;
the package ships it as models/wan-mini.
"""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from safetensors.torch import load_file, save_file
from transformers import ByT5Tokenizer, UMT5Config, UMT5EncoderModel

from trajprobe.probes.tasks import draw_scene
from trajprobe.probes.tasks.canvas import LEVELS, MINI

STRIDE, CHANNELS, TEXT_TOKENS, SHIFT = 16, 8, 8, 5.0
VAE_CLIPS, VAE_UPDATES = 2_000, 2_600
# Stopped early on purpose: a model that is always right from step 1 has no transitions to show.
EXAMPLES, UPDATES, BATCH = 20_000, 1_200, 32


def draw_clips(rng: np.random.Generator, count: int) -> tuple[torch.Tensor, list[str]]:
    """Reference videos of training scenes as uint8 (clip, colour, frame, height, width), and their prompts."""
    clips, prompts = np.empty((count, MINI.frames, MINI.height, MINI.width, 3), np.uint8), []
    for clip in clips:
        task = "maze" if rng.random() < 0.6 else "pick_unique"
        look = "shaded" if rng.random() < 0.75 else "line"
        scene = draw_scene(rng, task, str(rng.choice(LEVELS)), MINI, look, held_out=False)
        clip[:] = [scene.frame(progress) for progress in np.linspace(0, 1, MINI.frames)]
        prompts.append(scene.prompt)
    return torch.from_numpy(clips).permute(0, 4, 1, 2, 3), prompts


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Muon's Newton-Schulz iteration. torch.optim.Muon runs it in bfloat16, which most CPUs can only emulate."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def optimise(model: torch.nn.Module, loss_at: Callable[[int], torch.Tensor], peak_rates: np.ndarray) -> None:
    """Muon on the inner weight matrices and AdamW on the rest: one update for each rate, with a warm-up."""
    edges = ("conv_in", "conv_out", "quant_conv", "patch_embedding", "proj_out")
    named = dict(model.named_parameters())
    inner = {n: p for n, p in named.items() if n.endswith("weight") and p.ndim > 1 and not any(e in n for e in edges)}
    momenta = {name: torch.zeros_like(weight) for name, weight in inner.items()}
    adam = torch.optim.AdamW([p for n, p in named.items() if n not in inner], betas=(0.9, 0.98), weight_decay=0)
    began, losses = time.monotonic(), []
    for update, peak_rate in enumerate(peak_rates.tolist()):
        loss = loss_at(update)
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = adam.param_groups[0]["lr"] = peak_rate * min((update + 1) / 50, 1)
        adam.step()
        for name, weight in inner.items():
            if weight.grad is not None:
                step = orthogonalised(weight.grad.lerp(momenta[name].lerp_(weight.grad, 0.05), 0.95).flatten(1))
                size = 0.2 * math.sqrt(max(step.shape))  # that of an AdamW step, so one rate serves both
                weight.detach().mul_(1 - 0.02 * rate).sub_(step.reshape(weight.shape), alpha=rate * size)
        losses.append(loss.item())
        if (update + 1) % 100 == 0:
            print(f"{update + 1} loss {np.mean(losses[-100:]):.5f} {time.monotonic() - began:.0f} s", flush=True)


def train_vae(rng: np.random.Generator) -> AutoencoderKLWan:
    vae = AutoencoderKLWan(
        base_dim=24,
        z_dim=CHANNELS,
        dim_mult=[1, 2, 2],
        num_res_blocks=1,
        temperal_downsample=[True, True],
        in_channels=48,
        out_channels=48,
        patch_size=4,
        scale_factor_spatial=STRIDE,
    )
    clips, _ = draw_clips(rng, VAE_CLIPS)

    def loss_at(update: int) -> torch.Tensor:
        # Crops learn fastest; whole frames at the end fit the decoder to the size it will be used at.
        tiles, batch = (3, 12) if update < 0.85 * VAE_UPDATES else (7, 4)
        side, corners = tiles * STRIDE, STRIDE * rng.integers(8 - tiles, size=(batch, 2))
        crops = [clips[rng.integers(VAE_CLIPS), :, :, y : y + side, x : x + side] for y, x in corners]
        video = torch.stack(crops) / 127.5 - 1
        # Some clips fade towards their first frame, so that the VAE can show faint things as a full-size one does.
        video = torch.lerp(video[:, :, :1], video, (4 * torch.rand(batch, 1, 1, 1, 1)).clamp(max=1))
        latents = vae.encode(video).latent_dist.mode()
        decoded = vae.decode(latents + 0.12 * torch.randn_like(latents)).sample
        weight = 1 + 2 * ((video - video[:, :, :1]).abs().amax(1, keepdim=True) > 0.1)
        error = torch.nn.functional.smooth_l1_loss(decoded, video, beta=0.2, reduction="none")
        return (weight * error).mean() + 0.004 * latents.square().mean()

    optimise(vae, loss_at, 3e-3 * np.minimum(2 * (1 - np.arange(VAE_UPDATES) / VAE_UPDATES), 1))
    with torch.no_grad():
        latents = vae.encode(clips[:128] / 127.5 - 1).latent_dist.mode().transpose(0, 1).flatten(1)
    vae.register_to_config(latents_mean=latents.mean(1).tolist(), latents_std=latents.std(1).tolist())
    return vae.eval()


def untrained_pipeline(vae: AutoencoderKLWan) -> WanImageToVideoPipeline:
    """The text encoder stays random: it gives each prompt a fixed code, which is all the transformer needs."""
    torch.manual_seed(1)
    text = UMT5Config(vocab_size=384, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    transformer = WanTransformer3DModel(
        patch_size=(1, 1, 1),
        num_attention_heads=4,
        attention_head_dim=32,
        in_channels=2 * CHANNELS + 4,
        out_channels=CHANNELS,
        text_dim=16,
        freq_dim=64,
        ffn_dim=320,
        num_layers=6,
        rope_max_seq_len=32,
    )
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    return WanImageToVideoPipeline(
        ByT5Tokenizer(), UMT5EncoderModel(text).eval(), vae, scheduler, transformer=transformer
    )


@torch.no_grad()
def encode_examples(rng: np.random.Generator, pipe: WanImageToVideoPipeline) -> dict[str, torch.Tensor]:
    """Target latents, and the conditions exactly as the pipeline prepares them."""
    mean, std = (torch.tensor(pipe.vae.config[key]).view(1, -1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    parts: dict[str, list[torch.Tensor]] = {"target": [], "condition": [], "text": []}
    for _ in range(math.ceil(EXAMPLES / 16)):
        clips, prompts = draw_clips(rng, 16)
        video = clips / 127.5 - 1
        parts["target"].append((pipe.vae.encode(video).latent_dist.mode() - mean) / std)
        # With a batch size of 1 the pipeline makes one mask, so the images are encoded together here.
        video[:, :, 1:] = 0
        image = (pipe.vae.encode(video).latent_dist.mode() - mean) / std
        mask = torch.zeros_like(image[:, :4])
        mask[:, :, 0] = 1
        parts["condition"].append(torch.cat([mask, image], 1))
        parts["text"].append(pipe.encode_prompt(prompts, None, False, max_sequence_length=TEXT_TOKENS)[0])
    return {name: torch.cat(tensors).contiguous() for name, tensors in parts.items()}


def train_transformer(transformer: WanTransformer3DModel, examples: dict[str, torch.Tensor]) -> None:
    def loss_at(_: int) -> torch.Tensor:
        chosen = torch.randint(len(examples["target"]), (BATCH,))
        target, uniform = examples["target"][chosen], (torch.arange(BATCH) + torch.rand(BATCH)) / BATCH
        sigma = SHIFT * uniform / (1 + (SHIFT - 1) * uniform)
        noise = torch.randn_like(target)
        noisy = torch.lerp(target, noise, sigma.view(-1, 1, 1, 1, 1))
        inputs = torch.cat([noisy, examples["condition"][chosen]], 1)
        velocity = transformer(inputs, 1000 * sigma, examples["text"][chosen]).sample
        return torch.nn.functional.mse_loss(velocity, noise - target)

    optimise(transformer, loss_at, np.full(UPDATES, 2e-3))


def main(work: Path) -> None:
    torch.manual_seed(0)
    if not (work / "vae").exists():
        train_vae(np.random.default_rng(0)).save_pretrained(work / "vae")
    pipe = untrained_pipeline(AutoencoderKLWan.from_pretrained(work / "vae"))
    if not (work / "examples.safetensors").exists():
        save_file(encode_examples(np.random.default_rng(1), pipe), work / "examples.safetensors")
    train_transformer(pipe.transformer, load_file(work / "examples.safetensors"))
    pipe.transformer.half()  # stored in half precision to stay small; loaded as float32
    pipe.save_pretrained(work / "wan-mini")
    for config in (work / "wan-mini").glob("*/config.json"):
        lines = config.read_text().splitlines(keepends=True)
        config.write_text("".join(line for line in lines if '"_name_or_path"' not in line))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
