"""Ours beside stock Diffusers, on the large models' real architectures with random weights.

    python benchmarks/speed.py [--models MODEL...] [--parts PART...] [--steps N]

On a GPU the models have their real depth, and the clips their default size. On a CPU the transformers keep two
layers, and the clips are small. Nothing is downloaded.
"""

import argparse
import copy
import gc
import tempfile
from collections import deque
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers
import twins
from meters import GPU, capture_share, counted_peak, decibels, now, peak, relative_error, timed
from rich.console import Console

from trajprobe.hooks.tap import tap
from trajprobe.models.decoding import Decoder
from trajprobe.models.families import FAMILIES
from trajprobe.models.fast import attention, decoder
from trajprobe.models.fast.choice import ATTENTION, Speed
from trajprobe.models.fast.planning import plan_speed
from trajprobe.models.fast.support import Compiler
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.resources import GB, Placement, working_memory
from trajprobe.probes.loop import make_samples
from trajprobe.probes.media import write_video
from trajprobe.probes.plan import make_plan
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.choice import SuiteChoice

DEVICE = torch.device("cuda" if GPU else "cpu")
HALF = decoder.half_precision(DEVICE, torch.float32) == torch.bfloat16  # without it, bfloat16 is too slow to time
LAYERS = {"wan2.2": 40, "wan2.2-5b": 30, "hunyuanvideo-1.5": 54}
SMALL_CLIP, FULL_STEPS, FULL_DECODES = ("128x96", 9), 40, 7


class Twin:
    """One model, saved in a scratch folder, with a study of one sample planned for it."""

    def __init__(self, name, steps, scratch):
        self.name, self.scratch, self._runs = name, scratch, count()
        twins.build(name, real=True).save_pretrained(scratch / "weights")
        size, frames = (None, None) if GPU else SMALL_CLIP
        options = dict.fromkeys(("at", "stop_after", "guidance", "shift")) | {"size": size, "frames": frames}
        options |= {"steps": steps, "view": "x0", "dtype": "bfloat16" if HALF else "float32"}
        self.plan = make_plan(name, scratch / "weights", SuiteChoice(limit=1), [0], **options)
        self.model, self.sampling = self.plan.model, self.plan.settings.sampling
        self.size = self.model.frame_size(self.plan.settings.size, (1280, 720))
        (self.prompt,) = (instance.prompt for instance in self.plan.samples.values())

    def adapter(self, sampling=None):
        gc.collect()
        torch.compiler.reset()
        return FAMILIES[self.model.family].load(self.scratch / "weights", sampling or self.sampling, DEVICE.type)

    def generator(self, *, stock, deep=False, **changes):
        sampling = replace(self.sampling, **changes)
        adapter = self.adapter(sampling)
        for expert in experts(adapter.pipe) if deep else []:
            blocks = expert.blocks if self.model.family == "wan" else expert.transformer_blocks
            blocks.to(DEVICE).extend([copy.deepcopy(blocks[0]) for _ in range(LAYERS[self.name] - len(blocks))])
        speed, _ = plan_speed(Speed(stock), DEVICE.type, sampling.dtype, False, None)
        placement = Placement(DEVICE.type, "none", DEVICE.type, "")
        return Generator(adapter, self.model, sampling, placement, speed, [self.prompt], print)

    def shot(self, size=None):
        return Shot(
            np.random.default_rng(0).integers(256, size=(*(size or self.size)[::-1], 3), dtype="u1"), self.prompt, 0
        )

    def latents(self, pipe, size, frames):
        sides = (side // pipe.vae_scale_factor_spatial for side in size[::-1])
        channels = pipe.transformer.config.out_channels
        return torch.randn(1, channels, frames // 4 + 1, *sides, generator=torch.Generator().manual_seed(0))

    def new_folder(self):
        (folder := self.scratch / f"run{next(self._runs)}").mkdir()
        return folder


def experts(pipe):
    return filter(None, (pipe.transformer, getattr(pipe, "transformer_2", None)))


def half_of(vae):
    """The half precision in which a study decodes with this VAE, as it was loaded."""
    return torch.bfloat16 if vae.dtype == torch.float32 else vae.dtype


def show(title, rows, headings):
    """The first row is the baseline. A time is followed by the baseline's over it."""
    print(f"  {title:30}" + "".join(f"{heading:>21}" for heading in [*headings, "peak memory"]))
    for name, (*times, memory) in rows.items():
        cells = [f"{own:.2f} s {base / own:6.2f}×" for own, base in zip(times, next(iter(rows.values())), strict=False)]
        print(f"    {name:28}" + "".join(f"{cell:>21}" for cell in [*cells, f"{memory / GB:.2f} GB"]), flush=True)


def decode(twin):
    """HunyuanVideo's stock VAE tiles frames of over 256 pixels, as its docs advise."""
    adapter, rows = twin.adapter(), {}
    latents, compiler = twin.latents(adapter.pipe, twin.size, twin.sampling.frames), Compiler(GPU, print)
    for dtype in (torch.float32, half_of(adapter.pipe.vae))[: 1 + HALF]:
        adapter.pipe.to(DEVICE).vae.to(dtype)
        ways = {"stock": Decoder(adapter, stock=True), "ours": Decoder(adapter, dtype=dtype, compiler=compiler)}
        for name, way in ways.items():
            memory = peak(lambda way=way: way.one(latents))  # also warms up
            rows[f"{name}, {str(dtype).removeprefix('torch.')}"] = timed(lambda way=way: way.one(latents))[1], memory
    show("Decode", rows, ["time"])


def memory(twin):
    vae = twin.adapter().pipe.vae.to("meta", torch.float32)
    side, channels = vae.spatial_compression_ratio, vae.config.get("z_dim") or vae.config.latent_channels

    def counted(frames, dtype):
        latents = torch.empty(1, channels, frames // 4 + 1, 720 // side, 1280 // side, device="meta", dtype=dtype)
        return f"{counted_peak(lambda: deque(decoder.stream(vae, latents), maxlen=0)) / GB:.1f} GB at {frames} frames"

    for dtype in (torch.bfloat16, torch.float32):
        print(f"  Our decoder at 1280×720 in {dtype}, counted from shapes: {counted(41, dtype)}, {counted(121, dtype)}")


def error(twin):
    """Against stock float32, with two layers, on a clip small enough for no tiling and for emulated bfloat16."""
    size, frames = ((256, 256), 17) if GPU else ((64, 32), 5)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.no_grad():
        adapter = twin.adapter()
        half = half_of(adapter.pipe.vae)
        vae = adapter.pipe.vae.to(DEVICE, torch.float32)
        latents = twin.latents(adapter.pipe, *((size, frames) if GPU else (twin.size, twin.sampling.frames))).to(DEVICE)
        ours = torch.cat(list(decoder.stream(vae, latents)), 1).movedim(-1, 1)
        off = (ours.clamp(-1, 1) - vae.decode(latents).sample.clamp(-1, 1)).abs().max()
        latents = twin.latents(adapter.pipe, size, frames)
        exact = Decoder(adapter, stock=True).one(latents)
        rounded = Decoder(adapter, dtype=half, compiler=Compiler(GPU, print)).one(latents)
        print(f"  Our decode: float32 is off by at most {off:.1e}; {half} is at {decibels(rounded, exact):.1f} dB")
        x0 = {
            (stock, dtype): twin.generator(stock=stock, dtype=dtype, steps=1, frames=frames).generate([twin.shot(size)])
            for stock in (True, False)
            for dtype in ("float32", "bfloat16")
        }
    exact = x0.pop((True, "float32"))
    found = [
        f"{'stock' if stock else 'ours'} {dtype} {relative_error(one, exact):.2e}" for (stock, dtype), one in x0.items()
    ]
    print(f"  Relative error of one step's prediction: {', '.join(found)}")


def by_hand(twin, generator):
    """The baseline: a hook that decodes its steps through the stock VAE, and writes each video there and then."""
    pipe, folder = generator.adapter.pipe, twin.new_folder()

    def keep(latents, step):
        scaled = generator.adapter.denormalise(latents.to(pipe.vae.dtype))
        video = pipe.video_processor.postprocess_video(pipe.vae.decode(scaled).sample, output_type="np")[0]
        write_video(folder / f"{step}.mp4", (video * 255).round().astype(np.uint8), twin.model.fps)

    with tap(pipe.scheduler, lambda step: step.number in twin.plan.settings.at and keep(step.x0(), step.number)):
        generator.generate([twin.shot()])


def as_a_study(twin, generator):
    run = RunFolder(twin.new_folder())
    run.start(twin.plan.settings)
    make_samples(run, twin.plan, generator, list(twin.plan.samples), lambda _: None, Console(quiet=True))
    assert all(run.clips(sample).exists() for sample in twin.plan.samples), "the sample failed"


def sample(twin):
    """With fewer than 40 steps, the last column adds the missing steps and decodes at their measured cost.

    That counts our last clip's encoding as well, which in a study overlaps with the next sample.
    """
    rows = {}
    for name in ("stock", "stock at its best", "ours"):
        rows[name] = _sample(twin, name)
    steps, decodes = twin.sampling.steps, len(twin.plan.settings.at)
    show("Denoise", rows, ["one step", f"{steps} steps, {decodes} clips", "scaled to 40 and 7"])


def _sample(twin, name):
    generator, ends = twin.generator(stock=name != "ours", deep=GPU), []
    pipe, make = generator.adapter.pipe, as_a_study if name == "ours" else by_hand
    if name == "stock at its best":
        pipe.vae.to(half_of(pipe.vae) if HALF else torch.float32)
        for expert in experts(pipe):
            expert.compile_repeated_blocks()
            if GPU and twin.model.family == "wan":  # HunyuanVideo's mask rules out the faster back ends
                expert.set_attention_backend(ATTENTION[attention.fastest(DEVICE, torch.bfloat16, None)])
    memory = peak(lambda: make(twin, generator))  # also warms up and compiles
    with tap(pipe.scheduler, lambda _: ends.append(now())):
        _, plain = timed(lambda: generator.generate([replace(twin.shot(), first_frame=255 - twin.shot().first_frame)]))
    _, whole = timed(lambda: make(twin, generator))
    step, decodes = min(after - before for before, after in pairwise(ends)), len(twin.plan.settings.at)
    scaled = plain + (FULL_STEPS - twin.sampling.steps) * step + (whole - plain) * FULL_DECODES / decodes
    if name == "ours":
        share = capture_share(pipe, lambda: generator.generate([twin.shot()]))
        print(f"  Ours: {generator.fast_paths}, {generator.decoder.name}; capture adds {share:.3%}")
        if GPU:
            planned = working_memory(twin.model, 2, np.prod(twin.size), twin.sampling.frames)
            print(f"  Its memory is {memory / planned:.2f} of the estimate that chooses --offload")
    return step, whole, scaled, memory


PARTS = {part.__name__: part for part in (decode, memory, error, sample)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=LAYERS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, choices=range(2, FULL_STEPS + 1), default=2, metavar="N")
    asked = parser.parse_args()
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
        library.utils.logging.set_verbosity_error()
    hardware = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads"
    for name in asked.models:
        with tempfile.TemporaryDirectory() as scratch:
            twin = Twin(name, asked.steps, Path(scratch))
            print(
                f"{name}, {'×'.join(map(str, (*twin.size, twin.sampling.frames)))}, {twin.sampling.dtype}, {hardware}"
            )
            for part in asked.parts:
                PARTS[part](twin)
