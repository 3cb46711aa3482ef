"""Check tracing and the fast paths on a loaded model, which is stock first and accelerated afterwards.

So the weights are loaded once, and every reference is made before any fast path exists.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trajprobe.hooks.tap import watch
from trajprobe.models.checks import Check, Suspect, levels, relative, worst
from trajprobe.models.decoding import Decoder, is_out_of_memory
from trajprobe.models.errors import first_line
from trajprobe.models.fast.choice import OFF, Speed
from trajprobe.models.generator import Generator, Shot
from trajprobe.models.passes import Pass, experts, nudged, recording
from trajprobe.models.tracing import Snapshot, trace

# A fast pass may differ from stock by this many times what stock itself does when its input is rounded differently,
# but the tolerance stays between these bounds.
MARGIN = 3
PASS_BOUNDS = {"float32": (1e-4, 1e-2), "bfloat16": (1e-2, 0.2)}
X0_TOLERANCE = 1e-3
TF32_TOLERANCE = 1e-3  # a GPU may convolve in TF32, with kernels chosen by batch size
CONDITIONS_TOLERANCE = {"float32": TF32_TOLERANCE, "bfloat16": 4e-3}
VIDEO_LEVELS = 0.1
DECODER_LEVELS = {"float32": 0.5, "half": 3.0}  # 54 dB and 39 dB
UNTILED_LATENTS = 5  # without tiles, HunyuanVideo's stock decoder needs memory for all frames at once


class Proof:
    """`shot` is checked. `other` has another image and prompt, and runs before or beside it, as in a study."""

    def __init__(self, generator: Generator, shot: Shot, other: Shot, tell: Callable[[Check], None]) -> None:
        self._generator, self._pipe, self._shot, self._other = generator, generator.adapter.pipe, shot, other
        self._tell = tell
        self.checks: list[Check] = []
        self.step_seconds: dict[str, float] = {}
        self.decode_seconds: float | None = None
        self.gpu_peak: int | None = None

    def run(self, speed: Speed) -> None:
        """The generator must be stock. An exception fails the check that was being made, and ends the proof."""
        try:
            with self._stage("stock sample", "model"):
                passes, sensitivity = self._stock_sample()
            if not self.checks[-1].passed:
                return
            with self._stage("tracing", "tracing"):
                latents, video = self._traced_video()
            with self._stage("stock decoder", "model"):
                tiled = self._generator.adapter.streamed and self._pipe.vae.use_tiling
                whole = self._untiled(latents) if tiled and not speed.stock else video
            if not speed.stock:
                with self._stage("fast paths", "fast paths"):
                    self._generator.accelerate(speed)
                    self._fast_passes(passes, sensitivity)
            suspect: Suspect = "model" if speed.stock else "fast paths"
            with self._metered():
                with self._stage("a study's sample", suspect):
                    plain = _finite(self._generator.generate(self._shots)[-1:], "latents")
                with self._stage("tracing", "tracing"):
                    self._traced_sample(plain)
                with self._stage("decoder", suspect):
                    self._decode(latents, whole)
        except _Stopped:
            return

    def _stock_sample(self) -> tuple[list[Pass], list[float]]:
        """Untraced. Also gives how far each pass moves when its input is rounded differently."""
        generator = self._generator
        with recording(self._pipe) as passes:
            generator.generate([self._shot])
        with recording(self._pipe, inputs=nudged(passes, getattr(torch, generator.sampling.dtype))) as again:
            generator.generate([self._shot])
        broken = sum(int((~one.output.isfinite()).sum()) for one in passes)
        self._add(Check("stock sample", "model", "predicted values that are NaN or infinite", broken, 0))
        return passes, _errors(again, passes)

    def _traced_video(self) -> tuple[torch.Tensor, np.ndarray]:
        """The last snapshot of a stock call, and the video that the pipeline made in that call."""
        generator, scheduler, kept = self._generator, self._pipe.scheduler, []
        has_x0 = hasattr(scheduler, "model_outputs")

        def keep(step: Callable[..., Any], velocity: Any, timestep: Any, sample: Any, **options: Any) -> Any:
            result = step(velocity, timestep, sample, **options)
            kept.append(layout.complete(scheduler.model_outputs[-1] if has_x0 else sample)[:1].to("cpu", copy=True))
            return result

        with (
            generator.adapter.layout() as layout,
            watch(scheduler, "step", keep, shared=True),
            self._traced("stock") as samples,
        ):
            floats = generator.render(self._shot)
        snapshots = list(samples[0].values())
        latents = snapshots[-1].latents
        expected = kept if has_x0 else _euler_x0([*kept, latents], scheduler.sigmas.cpu())
        error = worst(relative(ours.latents, x0) for ours, x0 in zip(snapshots, expected, strict=True))
        self._add(
            Check("x0 rule", "tracing", "each snapshot against the scheduler's x0, relative", error, X0_TOLERANCE)
        )
        with self._stage("video", "model"):
            _finite(torch.from_numpy(floats), "pixels")
        video = (floats * 255).round().astype(np.uint8)
        error = levels(_decoded(generator.decoder, latents), video)
        what = "the last snapshot against the pipeline's own video, levels of 255"
        self._add(Check("video", "tracing", what, error, VIDEO_LEVELS))
        return latents, video

    def _untiled(self, latents: torch.Tensor) -> np.ndarray:
        """The first frames. The streaming decoder has no tiles, and blending them changes more than rounding does."""
        self._pipe.vae.disable_tiling()
        try:
            return _decoded(self._generator.decoder, latents[:, :, :UNTILED_LATENTS])
        finally:
            self._pipe.vae.enable_tiling()
            self._pipe.maybe_free_model_hooks()

    def _fast_passes(self, stock: list[Pass], sensitivity: list[float]) -> None:
        generator, dtype = self._generator, self._generator.sampling.dtype
        # One step of the other shot: it waits for the compiler, and leaves its conditions behind for ours to avoid.
        with trace(self._pipe, [1], "noisy", lambda _: generator.interrupt()):
            generator.generate([self._other])
        with recording(self._pipe, len(self._shots) - 1, [one.given for one in stock]) as fast:
            generator.generate(self._shots)
        error, what = relative(fast[0].given, stock[0].given), "the first step's input against stock, relative"
        self._add(Check("conditions", "fast paths", what, error, CONDITIONS_TOLERANCE[dtype]))
        errors = _errors(fast, stock)
        for expert in experts(self._pipe):
            own = [index for index, one in enumerate(stock) if one.expert == expert]
            error, rounding = (worst(figures[index] for index in own) for figures in (errors, sensitivity))
            what = f"the worst of {len(own)} passes against stock, relative; rounding moves stock by {rounding:.2g}"
            tolerance = max(MARGIN * rounding, 0 if generator.placement.device == "cpu" else TF32_TOLERANCE)
            self._add(Check(expert, "fast paths", what, error, float(np.clip(tolerance, *PASS_BOUNDS[dtype]))))

    def _traced_sample(self, plain: torch.Tensor) -> None:
        generate = self._generator.generate
        with self._traced("study") as samples:
            traced = generate(self._shots)[-1:]
        last = samples[len(self._shots) - 1][self._generator.sampling.steps].latents
        what, returned = "against the pipeline's own latents, relative", self._generator.adapter.returned
        self._add(Check("last snapshot", "tracing", what, relative(returned(last.to(traced.device)), traced), 0))
        error, what, repeat = relative(traced, plain), "the output with and without tracing, relative", 0.0
        if error > 0 and (repeat := relative(generate(self._shots)[-1:], plain)):
            what += f"; this device does not repeat itself, by {repeat:.2g}"
        most = PASS_BOUNDS[self._generator.sampling.dtype][1]
        self._add(Check("tracing", "tracing", what, error, min(MARGIN * repeat, most)))

    def _decode(self, latents: torch.Tensor, whole: np.ndarray) -> None:
        """`whole` is what the stock VAE makes of the latents, or of their first frames, without tiles."""
        decoder = self._generator.decoder
        _decoded(decoder, latents.flip(-1))  # waits for the compiler, and must leave nothing behind
        began = time.perf_counter()
        ours = _decoded(decoder, latents)
        self.decode_seconds = time.perf_counter() - began
        if decoder.name != OFF:
            tolerance = DECODER_LEVELS["float32" if "float32" in decoder.name else "half"]
            what = f"{decoder.name}, against stock in the worst of {len(whole)} frames, levels of 255"
            self._add(Check("decoder", "fast paths", what, levels(ours[: len(whole)], whole), tolerance))

    @property
    def _shots(self) -> list[Shot]:
        return [self._other, self._shot][-self._generator.batch :]

    @contextmanager
    def _traced(self, name: str) -> Iterator[list[dict[int, Snapshot]]]:
        """Traces every step, and times those after the first. Taking a snapshot waits for the device."""
        times: list[float] = []
        with trace(self._pipe, "all", on_step=lambda _: times.append(time.perf_counter())) as trajectory:
            yield trajectory.samples
        self.step_seconds[name] = statistics.median_low(np.diff(times).tolist())

    @contextmanager
    def _metered(self) -> Iterator[None]:
        device = self._generator.placement.device
        if device != "cpu":
            torch.cuda.reset_peak_memory_stats(device)
        yield
        if device != "cpu":
            self.gpu_peak = torch.cuda.max_memory_allocated(device)

    @contextmanager
    def _stage(self, name: str, suspect: Suspect) -> Iterator[None]:
        try:
            yield
        except _Stopped:
            raise
        except Exception as error:  # whatever a library raises is a finding
            failed = Check(
                name, suspect, "no later check was made", error=f"{type(error).__name__}: {first_line(error)}"
            )
            self._add(replace(failed, suspect="memory") if is_out_of_memory(error) else failed)
            raise _Stopped from error

    def _add(self, check: Check) -> None:
        self.checks.append(check)
        self._tell(check)


class _Stopped(Exception):
    pass


def _decoded(decoder: Decoder, latents: torch.Tensor) -> np.ndarray:
    """Short of memory, a decoder turns to tiles, whose picture cannot be held to a tolerance."""
    name, video = decoder.name, decoder.one(latents)
    if decoder.name != name:
        raise MemoryError(f"the video could be decoded only as {decoder.name}")
    return video


def _finite(values: torch.Tensor, name: str) -> torch.Tensor:
    if not values.isfinite().all():
        raise ValueError(f"the pipeline's {name} are not finite (NaN or infinity)")
    return values


def _errors(passes: list[Pass], stock: list[Pass]) -> list[float]:
    return [relative(one.output, reference.output) for one, reference in zip(passes, stock, strict=True)]


def _euler_x0(points: list[torch.Tensor], sigmas: torch.Tensor) -> list[torch.Tensor]:
    """Euler keeps no x0, but each step lies on a straight line that reaches it at σ = 0."""
    points, sigmas = [point.double() for point in points], sigmas.double()
    return [
        (sigmas[step] * points[step + 1] - sigmas[step + 1] * points[step]) / (sigmas[step] - sigmas[step + 1])
        for step in range(len(points) - 1)
    ]
