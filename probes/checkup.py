"""`doctor --model`: one short sample, made as a study would make it, and what its checks found."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from trajprobe.models import weights
from trajprobe.models.catalog import find_model
from trajprobe.models.fast.choice import Speed
from trajprobe.models.fit import Fit
from trajprobe.models.loading import import_quietly, load_generator
from trajprobe.models.needs import GB, Offload, require_disk
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.plan import Plan, make_plan, with_lora
from trajprobe.probes.suites.choice import SuiteChoice
from trajprobe.probes.work import lora_merger

if TYPE_CHECKING:
    from trajprobe.models.checks import Check, Suspect

STEPS = 4  # two for each of Wan 2.2's experts
FRAMES = 17  # enough for every stage of the streaming decoder after the first to get several pieces

ADVICE: dict[Suspect, str] = {
    "model": "Stock Diffusers fails here too. Check that the weights are whole, or try another --dtype or --device.",
    "tracing": "The snapshots cannot be trusted here, even with --stock. Run no study, and report this output.",
    "fast paths": "Give --stock to your studies. `doctor` with --no-compile or --attention native may pass, "
    "and those options are then enough. Please report this output.",
    "memory": "Memory ran out. Try the next --offload, or a smaller --size or --frames.",
}


@dataclass(frozen=True)
class Checkup:
    plan: dict[str, str]
    checks: list[Check]
    fast_paths: dict[str, str]
    step_seconds: dict[str, float]
    decode_seconds: float | None
    peak_gpu_bytes: int | None
    peak_ram_bytes: int

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def advice(self) -> list[str]:
        return list(dict.fromkeys(ADVICE[check.suspect] for check in self.checks if not check.passed))

    def summary(self) -> dict[str, object]:
        checks = [check.summary() for check in self.checks]
        return {"passed": self.passed, **asdict(self), "checks": checks, "advice": self.advice}

    def closing_lines(self) -> list[str]:
        lines = []
        if self.decode_seconds is not None:
            batch, seconds = self.fast_paths["batch"], self.step_seconds
            videos = f" of {batch} videos" if batch.isdecimal() else ""
            lines += [
                f"{'Paths':8} " + "; ".join(f"{name} {way}" for name, way in self.fast_paths.items()),
                f"{'Time':8} {seconds['study']:.3g} s a step{videos} (stock: {seconds['stock']:.3g} s for one video), "
                f"{self.decode_seconds:.3g} s a decode",
            ]
        gpu = f"{self.peak_gpu_bytes / GB:.1f} GB on the GPU, " if self.peak_gpu_bytes else ""
        failed = sum(not check.passed for check in self.checks)
        verdict = (
            f"{failed} of {len(self.checks)} checks failed." if failed else f"All {len(self.checks)} checks passed."
        )
        return [*lines, f"{'Peak':8} {gpu}{self.peak_ram_bytes / GB:.1f} GB of RAM", verdict, *self.advice]


def checkup(
    name: str,
    folder: Path | None,
    size: str | None,
    frames: int | None,
    steps: int | None,
    dtype: str | None,
    device: str | None,
    offload: Offload | None,
    asked: Speed,
    lora: list[str],
    say: Callable[[str], None],
) -> Checkup:
    """Says the plan, and each check as it is made. Memory is planned for a study's clips."""
    model = find_model(name)
    options = {"steps": steps or STEPS, "size": size, "dtype": dtype}
    short = next(count for count in model.frame_rule.counts if count >= min(FRAMES, model.frames))
    options["frames"] = short if frames is None else frames
    makers = {"stop_after": None, "at": "all", "view": "x0", "guidance": None, "shift": None}
    plan = with_lora(make_plan(name, folder, SuiteChoice(limit=2), [0], **options, **makers), lora, None)
    with collector_paused():
        import_quietly()
        from trajprobe.models import resources
        from trajprobe.models.fast.planning import plan_speed
        from trajprobe.models.generator import Shot
        from trajprobe.models.proof import Proof

    sampling, small = plan.settings.sampling, plan.small
    width, height = model.frame_size(plan.settings.size, model.choose_size(size)[1].size)
    where = resources.choose_device(model, small, device)
    planned = max(sampling.frames, model.frames)  # a shorter clip's plan has no room for the stock decoder
    placement = resources.place(model, small, where, sampling.dtype, width * height, planned, offload)
    speed, paths = plan_speed(asked, placement.device, sampling.dtype, small, None)
    folder = plan.folder or _fetch(plan, say)
    summary = {
        "model": plan.describe(str(folder)),
        "device": f"{placement.description}, {sampling.dtype}",
        "speed": paths,
        "video": f"{width}x{height}, {sampling.frames} frames, {sampling.steps} steps",
    }
    for heading, text in summary.items():
        say(f"{heading.capitalize():8} {text}")
    pictures = [(instance.first_frame(), instance.prompt) for instance in plan.samples.values()]
    shot, other = (
        Shot(Fit.of(image, (width, height))(image), prompt, seed) for seed, (image, prompt) in enumerate(pictures)
    )
    prompts = [shot.prompt, other.prompt]
    generator = load_generator(model, folder, sampling, placement, Speed(stock=True), prompts, say, lora_merger(plan))
    proof = Proof(generator, shot, other, lambda check: say(check.line()))
    proof.run(speed)
    used = generator.fast_paths | {"decoder": generator.decoder.name}
    found = Checkup(summary, proof.checks, used, proof.step_seconds, proof.decode_seconds, proof.gpu_peak, _peak_ram())
    for line in found.closing_lines():
        say(line)
    return found


def _fetch(plan: Plan, say: Callable[[str], None]) -> Path:
    source = weights.HubWeights(plan.settings.weights, None)
    if missing := source.bytes_to_fetch():
        require_disk({source.cache: missing})
        say(f"Downloading {missing / GB:.1f} GB of {source.repo} to {source.cache}.")
    return source.fetch()


def _peak_ram() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
