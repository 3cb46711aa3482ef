"""Ours beside stock Diffusers, on the large models' real architectures with random weights.

    python benchmarks/speed.py [--models MODEL...] [--parts PART...] [--steps N]

On a GPU the models have their real depth, and the clips their default size. On a CPU the transformers keep two
blocks, and the clips are small. Nothing is downloaded.
"""

import argparse
import gc
import tempfile
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import twins
from meters import GPU, capture_share, counted_peak, decibels, now, peak, relative_error, timed

import trajprobe
from trajprobe.models.decoding import Decoder
from trajprobe.models.families import FAMILIES
from trajprobe.models.fast import decoder
from trajprobe.models.fast.choice import Speed
from trajprobe.models.fast.planning import plan_speed
from trajprobe.models.fast.support import Compiler
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.loading import import_quietly
from trajprobe.models.resources import GB, Placement, working_memory
from trajprobe.probes.plan import make_plan
from trajprobe.probes.suites.choice import SuiteChoice

DEVICE = torch.device("cuda" if GPU else "cpu")
HALF = decoder.half_precision(DEVICE, torch.float32) == torch.bfloat16  # without it, bfloat16 is too slow to time
LAYERS = {"wan2.2": 40, "wan2.2-5b": 30, "hunyuanvideo-1.5": 54}
SMALL_CLIP, FULL_STEPS, FULL_DECODES = ("128x96", 9), 40, 7
WARMING_FRAMES = 29  # enough for the streaming decoder to meet pieces of each usual length
UNTILED_FRAMES = 17  # HunyuanVideo's stock VAE then needs memory for all at once
CONTENDERS = ("stock", "stock at its best", "ours")


class Twin:
    """One model, saved in a scratch folder, with a study of one sample planned for it."""

    def __init__(self, name, steps, scratch):
        self.name, self.scratch = name, scratch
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
        return FAMILIES[self.model.family].load(self.scratch / "weights", sampling or self.sampling, DEVICE.type)

    def generator(self, speed, **changes):
        sampling, placement = replace(self.sampling, **changes), Placement(DEVICE.type, "none", DEVICE.type, "")
        return Generator(self.adapter(sampling), self.model, sampling, placement, speed, [self.prompt], print)

    def shot(self, size=None):
        return Shot(
            np.random.default_rng(0).integers(256, size=(*(size or self.size)[::-1], 3), dtype="u1"), self.prompt, 0
        )

    def latents(self, pipe, size, frames):
        sides = (side // pipe.vae_scale_factor_spatial for side in size[::-1])
        channels = pipe.transformer.config.out_channels
        return torch.randn(1, channels, frames // 4 + 1, *sides, generator=torch.Generator().manual_seed(0))


def default_speed(dtype):
    return plan_speed(Speed(), DEVICE.type, dtype, False, None)[0]


def half_of(vae):
    """The half precision in which a study decodes with this VAE, as it was loaded."""
    return torch.bfloat16 if vae.dtype == torch.float32 else vae.dtype


def show(title, rows, headings):
    """The first row is the baseline. A time is followed by the baseline's over it."""
    print(f"  {title:30}" + "".join(f"{heading:>21}" for heading in [*headings, "peak memory"]))
    for name, (*times, memory) in rows.items():
        cells = [f"{own:.2f} s {base / own:6.2f}×" for own, base in zip(times, next(iter(rows.values())), strict=False)]
        cells.append(f"{memory / GB:.2f} GB" if memory else "")
        print(f"    {name:28}" + "".join(f"{cell:>21}" for cell in cells), flush=True)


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
            f"{name} {dtype}": twin.generator(speed, dtype=dtype, steps=1, frames=frames).generate([twin.shot(size)])
            for dtype in ("float32", "bfloat16")
            for name, speed in (("stock", Speed(stock=True)), ("ours", default_speed(dtype)))
        }
    exact = x0.pop("stock float32")
    found = [f"{name} {relative_error(one, exact):.2e}" for name, one in x0.items()]
    print(f"  Relative error of one step's prediction: {', '.join(found)}")


def contender(twin, name):
    """A generator that has compiled and warmed up on two blocks. "At its best" is stock with Diffusers' own options."""
    speed = default_speed(twin.sampling.dtype)
    if name != "ours":  # HunyuanVideo's mask rules out a choice of back end
        free = name == "stock at its best" and twin.model.family == "wan"
        speed = Speed(stock=True, attention=speed.attention if free else None)
    generator = twin.generator(speed)
    pipe = generator.adapter.pipe
    if name == "stock at its best":
        pipe.vae.to(half_of(pipe.vae) if HALF else torch.float32)
        for expert in generator.adapter.transformers():
            expert.compile_repeated_blocks()
    generator.generate([replace(twin.shot(), first_frame=255 - twin.shot().first_frame)])
    generator.decoder.one(twin.latents(pipe, twin.size, min(twin.sampling.frames, WARMING_FRAMES)))
    return generator


@dataclass
class Timing:
    """Of one sample, in seconds. The `start` is all that comes before the first step: mostly encoding the image."""

    start: float
    steps: list[float]
    decodes: list[float]
    memory: int
    first_prediction: torch.Tensor

    def row(self):
        step, decode = mean(self.steps), mean(self.decodes)
        return self.start, step, decode, self.start + FULL_STEPS * step + FULL_DECODES * decode, self.memory


def time_sample(twin, generator):
    """On a GPU the second block is repeated to the real depth, which costs the time of as many different ones."""
    adapter, starts, ends, decodes = generator.adapter, [], [], []
    for expert in adapter.transformers():
        blocks = adapter.blocks(expert)
        blocks.extend([blocks[-1]] * (LAYERS[twin.name] - len(blocks) if GPU else 0))
        expert.register_forward_pre_hook(lambda *_: None if starts else starts.append(now()))

    def work():
        generator.generate([twin.shot()])
        for snapshot in trajectory.snapshots().values():
            decodes.append(timed(lambda snapshot=snapshot: generator.decoder.one(snapshot.latents))[1])

    with trajprobe.trace(adapter.pipe, on_step=lambda _: ends.append(now())) as trajectory:
        began = now()
        memory = peak(work) if GPU else work()  # on a CPU the meter would slow it
    steps = np.diff([*starts, *ends]).tolist()
    return Timing(starts[0] - began, steps, decodes, memory or 0, trajectory.snapshots()[1].latents)


def compare(twin, generators):
    timings = {name: time_sample(twin, generator) for name, generator in generators.items()}
    whole = f"{FULL_STEPS} + {FULL_DECODES}" + ", scaled" * (twin.sampling.steps < FULL_STEPS)
    show("Sample", {name: one.row() for name, one in timings.items()}, ["start", "one step", "one decode", whole])
    stock, ours = generators["stock"], generators["ours"]
    for name, one in timings.items():
        off = relative_error(one.first_prediction, timings["stock"].first_prediction)
        spans = (f"{min(times):.2f} to {max(times):.2f} s" for times in (one.steps, one.decodes))
        print("    {}: steps {}, decodes {}; its first prediction is {:.2e} from stock's".format(name, *spans, off))
    print(f"  Ours: {ours.fast_paths}, {ours.decoder.name}")
    if GPU:
        planned = working_memory(twin.model, 2, np.prod(twin.size), twin.sampling.frames)
        print(f"  Its memory is {timings['ours'].memory / planned:.2f} of the estimate that chooses --offload")
    stock.adapter.pipe.vae.disable_tiling()
    latents = twin.latents(ours.adapter.pipe, twin.size, min(twin.sampling.frames, UNTILED_FRAMES))
    near = decibels(ours.decoder.one(latents), stock.decoder.one(latents))
    print(f"  Its decode is {near:.1f} dB from stock's without tiles")


def sample(twin):
    """Denoising and decoding. Writing the clips is left out, though only a study does that in the background."""
    compare(twin, {name: contender(twin, name) for name in CONTENDERS})


def capture(twin):
    """With two blocks, so that at the real depth the share is smaller."""
    ours = contender(twin, "ours")
    print(f"  Capture adds {capture_share(ours.adapter.pipe, lambda: ours.generate([twin.shot()])):.3%}")


PARTS = {part.__name__: part for part in (decode, memory, error, sample, capture)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=LAYERS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, choices=range(1, FULL_STEPS + 1), default=2, metavar="N")
    asked = parser.parse_args()
    import_quietly()
    hardware = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads"
    for name in asked.models:
        with tempfile.TemporaryDirectory() as scratch:
            twin = Twin(name, asked.steps, Path(scratch))
            print(
                f"{name}, {'×'.join(map(str, (*twin.size, twin.sampling.frames)))}, {twin.sampling.dtype}, {hardware}"
            )
            for part in asked.parts:
                torch.compiler.reset()
                PARTS[part](twin)
