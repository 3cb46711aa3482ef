"""The large models at their real widths, with random weights and few layers: what tracing costs, and peak memory.

    python benchmarks/real_size.py [MODEL...]

On a GPU the clips have the default size and length. On a CPU they are small, and in float32.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import twins

import trajprobe
from trajprobe.models.adapter import Generator
from trajprobe.models.catalog import MODELS, Sampling
from trajprobe.models.families import FAMILIES
from trajprobe.models.resources import GB, Placement

STEPS = 3
GPU = torch.cuda.is_available()


def timed(work):
    began = time.perf_counter()
    result = work()
    if GPU:
        torch.cuda.synchronize()
    return result, time.perf_counter() - began


def measure(model, folder):
    device, tier = "cuda" if GPU else "cpu", model.choose_size(None)[1]
    (width, height), frames, dtype = (tier.size, model.frames, "bfloat16") if GPU else ((96, 64), 5, "float32")
    twins.build(model.name, real=True).save_pretrained(folder)
    sampling = Sampling(STEPS, frames, model.guidance, tier.shift, model.negative_prompt, dtype)
    adapter = FAMILIES[model.family].load(folder, sampling, device)
    generator = Generator(adapter, model, sampling, Placement(device, "none", device, ""), ["a maze"])
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    weights = torch.cuda.memory_allocated() if GPU else 0

    generator.generate(image, "a maze", 0)  # warm up
    plain, plain_time = timed(lambda: generator.generate(image, "a maze", 0))
    with trajprobe.trace(adapter.pipe, at="all") as trajectory:
        traced, traced_time = timed(lambda: generator.generate(image, "a maze", 0))
    video, decode_time = timed(lambda: trajectory.video(STEPS))
    assert torch.equal(plain, traced), "tracing changed the output"
    assert torch.equal(plain.cpu(), trajectory.snapshots()[STEPS].latents), "the last snapshot is not the output"
    assert video.shape == (frames, height, width, 3)

    print(
        f"{model.name}, {width}x{height}x{frames}, VAE of {adapter.pipe.vae.num_parameters() / 1e6:.0f} M: "
        f"bit-identical; traced / untraced time {traced_time / plain_time:.2f}; one decode {decode_time:.1f} s"
    )
    if GPU:
        used, planned = torch.cuda.max_memory_allocated() - weights, model.working_bytes * width * height * frames
        print(f"  working memory {used / GB:.1f} GB, {used / planned:.2f} of the estimate")


if __name__ == "__main__":
    for name in sys.argv[1:] or twins.CLASSES:
        with tempfile.TemporaryDirectory() as scratch:
            measure(MODELS[name], Path(scratch))
