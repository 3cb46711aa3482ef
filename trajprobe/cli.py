"""The command line. Each command imports what it needs when it runs, so that `--help` and `read` start quickly."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from trajprobe.arguments import check_rater, step_choice, whole_numbers
from trajprobe.hooks.steps import View
from trajprobe.models.catalog import MODELS

if TYPE_CHECKING:
    from rich.console import Console

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
RaterName = Annotated[str, Option(help="Who reads the clips.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.callback(invoke_without_command=True)
def study(
    context: typer.Context,
    model: Annotated[str, Option(help=", ".join(MODELS) + ".")] = "wan-mini",
    steps: Annotated[int, Option(help="Denoising steps.")] = 40,
    at: Annotated[str | None, Option(help="Steps to probe, or all. Default: 1,2,3,4,10,20 and the last.")] = None,
    view: Annotated[View, Option(help="Decode the model's prediction, or the raw latent.")] = "x0",
    suite: Annotated[str | None, Option(help="builtin (the default), or a folder in VBVR's form.")] = None,
    look: Annotated[Literal["shaded", "line"] | None, Option(help="Of built-in scenes. Default: shaded.")] = None,
    image: Annotated[Path | None, Option(help="One first frame of your own, with --prompt.")] = None,
    prompt: Annotated[str | None, Option(help="The prompt for --image.")] = None,
    rules: Annotated[Path | None, Option(help="A rules.json for your instances that have none.")] = None,
    limit: Annotated[int | None, Option(help="How many instances. Default: 117 built-in, or all of yours.")] = None,
    seeds: Annotated[str, Option(help="Seeds for each instance, such as 0,1,2 or 0-7.")] = "0",
    rater: RaterName = "rules",
    out: Annotated[Path | None, Option(help="The run folder. Default: runs/MODEL.")] = None,
    weights: Annotated[Path | None, Option(help="A Diffusers folder to load instead of the hub's.")] = None,
    size: Annotated[str | None, Option(help="480p, 720p or WIDTHxHEIGHT. Default: the model's smallest.")] = None,
    frames: Annotated[int | None, Option(help="4k+1. Default: the makers'.")] = None,
    guidance: Annotated[float | None, Option(help="Default: the makers'.")] = None,
    shift: Annotated[float | None, Option(help="Of the noise schedule. Default: the makers'.")] = None,
    dtype: Annotated[Literal["bfloat16", "float32"] | None, Option(help="Default: bfloat16; wan-mini float32.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA when present.")] = None,
    offload: Annotated[Literal["none", "model", "group"] | None, Option(help="Default: by free memory.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything, print the plan and stop.")] = False,
) -> None:
    """Capture a video model's predictions as it denoises, label each step pair, and print Table 7 with Comp.×Rub.

    Run the same command again to resume.
    """
    if context.invoked_subcommand:
        if sys.argv[1] != context.invoked_subcommand:
            raise ValueError(f"options for {context.invoked_subcommand} go after it")
        return
    from trajprobe.probes.plan import SuiteChoice, make_plan
    from trajprobe.probes.store import RunFolder
    from trajprobe.probes.study import check_study, run_study

    check_rater(rater)
    plan = make_plan(
        model,
        weights,
        SuiteChoice(suite, image, prompt, rules, look, limit),
        whole_numbers("--seeds", seeds),
        steps=steps,
        at=step_choice(at),
        view=view,
        size=size,
        frames=frames,
        guidance=guidance,
        shift=shift,
        dtype=dtype,
    )
    run, console = RunFolder(out or Path("runs", plan.model.name)), _console(stderr=True)
    checked = check_study(run, plan, device, offload, console)
    if checked is None:
        console.print(f"{run.root} already holds all {len(plan.samples)} samples.")
    if not dry_run:
        run_study(run, plan, checked, console)
        report(run.root)


@app.command()
def read(
    clip: Annotated[Path, Argument(help="Any model's video.")],
    task: Annotated[Literal["maze", "pick_unique"], Option()] = "maze",
    agent: Annotated[str | None, Option(help="maze: the colour of the agent or line, such as '#ff0000'.")] = None,
    goal: Annotated[str | None, Option(help="maze: the goal's colour.")] = None,
    floor: Annotated[str | None, Option(help="maze: the corridors' colour.")] = None,
    target: Annotated[str | None, Option(help="pick_unique: X,Y on the right object, as fractions.")] = None,
    mark: Annotated[str | None, Option(help="pick_unique: the ring's colour. Default: red.")] = None,
    first_frame: Annotated[Path | None, Option(help="The model's input image. Default: the clip's first.")] = None,
    overlay: Annotated[Path | None, Option(help="Write the evidence to this PNG or JPEG file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Read one clip by the rules: state, answer, violations and scores."""
    from trajprobe.probes.media import read_frames, read_image, write_image
    from trajprobe.probes.records import parse_rules
    from trajprobe.probes.rules import read_clip

    given = {"agent": agent, "goal": goal, "floor": floor, "target": target and target.split(","), "mark": mark}
    try:
        rules = parse_rules({"task": task} | {name: value for name, value in given.items() if value is not None})
    except ValueError as error:
        raise ValueError(f"--{str(error).removeprefix(f'{task}.')} (for --task {task})") from error
    reading, picture = read_clip(lambda: read_frames(clip), rules, read_image(first_frame) if first_frame else None)
    if overlay:
        write_image(overlay, picture)
    summary = reading.summary()
    if not as_json:
        summary["answer"] = " ".join(reading.answer or ["none"])
        summary["violations"] = ", ".join(f"{kind} {n}" for kind, n in reading.violations.items() if n) or "none"
        summary["evidence"] = "; ".join(reading.evidence)
    print(json.dumps(summary) if as_json else "\n".join(f"{name:11}{value}" for name, value in summary.items()))


@app.command()
def rate(run: RunPath, rater: RaterName = "rules") -> None:
    """Rate the clips that have no reading yet, and write the results again. Needs no model."""
    from trajprobe.probes.store import RunFolder
    from trajprobe.probes.study import rate_run

    check_rater(rater)
    folder = RunFolder(run)
    folder.record()  # refuse a stray path before anything is written there
    with folder.writing():
        rate_run(folder, _console(stderr=True))
    report(run)


@app.command()
def table(run: RunPath, as_json: AsJson = False) -> None:
    """Print Table 7 and the scores of a run, finished or not."""
    _show(run, write=False, as_json=as_json)


@app.command()
def report(run: RunPath) -> None:
    """Write a run's CSV files and report.html again, and print its tables."""
    _show(run, write=True)


def _show(path: Path, *, write: bool, as_json: bool = False) -> None:
    from trajprobe.analysis import tables
    from trajprobe.analysis.report import write_results
    from trajprobe.analysis.run import load_run
    from trajprobe.analysis.terminal import print_run

    run = load_run(path)
    if write:
        write_results(run)
    if as_json:
        parts = {"intervals": tables.transitions(run), "scores": tables.score_summary(run)}
        print(json.dumps({"pairs": len(run.pairs), **parts, "notices": tables.notices(run)}, default=asdict))
    else:
        print_run(run, _console())
    if write:
        print(f"Report: {path / 'report.html'}")
    if (run.readings.status == "error").any():
        raise typer.Exit(1)


def _console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # the arrows, in a log that is not UTF-8
    try:
        app()
    except (ValueError, OSError) as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(1)
