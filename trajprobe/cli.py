"""The command line. Each command imports what it needs when it runs, so that `--help` and `read` start quickly."""

import atexit
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from trajprobe.arguments import step_choice, whole_numbers, words
from trajprobe.cli_doctor import doctor
from trajprobe.cli_experiments import best_of, intervene
from trajprobe.cli_label import label
from trajprobe.cli_read import read
from trajprobe.cli_results import agree, compare, figures, measures, report, table
from trajprobe.hooks.steps import View
from trajprobe.models.catalog import MODELS
from trajprobe.models.fast.choice import Speed
from trajprobe.options import (
    Device,
    DropLatents,
    DryRun,
    Group,
    RunPath,
    Stock,
    launch_options,
    machine_options,
    rater_options,
    suite_options,
    with_groups,
)
from trajprobe.probes.collector import before_exit
lazy from trajprobe.experiment_flow import Experiment
lazy from trajprobe.flows import Flow
lazy from trajprobe.probes.launch.choice import choose_engine
lazy from trajprobe.probes.outside.export import export_videos
lazy from trajprobe.probes.outside.steps import find_steps
lazy from trajprobe.probes.outside.videos import find_videos
lazy from trajprobe.probes.plan import make_plan, with_lora
lazy from trajprobe.probes.pruning import Pruning
lazy from trajprobe.probes.share import Setup
lazy from trajprobe.probes.store import RunFolder
lazy from trajprobe.probes.suites.choice import SuiteChoice
lazy from trajprobe.probes.suites.names import default_folder
lazy from trajprobe.study_flow import StudyFlow

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Out = Annotated[Path | None, Option(help="The run folder. Default: one in runs/, named after the model.")]
At = Annotated[str | None, Option(help="Steps to probe, counted from 1, or all. Default: 1,2,3,4,10,20 and the last.")]
ModelName = Annotated[str | None, Option(help="The model's name in the results. Default: from the files or folder.")]


@app.callback(invoke_without_command=True)
@with_groups(instances=suite_options, machine=machine_options, launch=launch_options, rating=rater_options)
def study(
    *,
    context: typer.Context,
    model: Annotated[str, Option(help=", ".join(MODELS) + ".")] = "wan-mini",
    steps: Annotated[int, Option(help="Denoising steps.")] = 40,
    stop_after: Annotated[int | None, Option(help="Denoise only this far. There are then no scores.")] = None,
    at: At = None,
    layers: Annotated[str | None, Option(help="Also keep these layers' activation maps: all, or 1,5,9.")] = None,
    view: Annotated[View, Option(help="Decode the model's prediction, or the raw latent.")] = "x0",
    instances: Group,
    look: Annotated[Literal["shaded", "line"] | None, Option(help="Of built-in scenes. Default: shaded.")] = None,
    oracle: Annotated[bool, Option("--oracle", help="Put each instance's solution into its prompt.")] = False,
    image: Annotated[Path | None, Option(help="One first frame of your own, with --prompt.")] = None,
    prompt: Annotated[str | None, Option(help="The prompt for --image.")] = None,
    reference: Annotated[Path | None, Option(help="A picture of a right outcome for --image.")] = None,
    seeds: Annotated[str, Option(help="Seeds for each instance, such as 0,1,2 or 0-7.")] = "0",
    prune_at: Annotated[int | None, Option(help="Read every seed at this step, and finish only the best.")] = None,
    keep: Annotated[int | None, Option(help="How many seeds --prune-at finishes. Default: a quarter.")] = None,
    ensemble: Annotated[int | None, Option(help="Average the early predictions of so many draws of noise.")] = None,
    ensemble_steps: Annotated[int | None, Option(help="In how many steps --ensemble does so. Default: 1.")] = None,
    out: Out = None,
    weights: Annotated[Path | None, Option(help="A Diffusers folder to load instead of the hub's.")] = None,
    lora: Annotated[
        list[str] | None, Option(help="A LoRA: a file, a folder, a hub repository, or high=FILE and low=FILE.")
    ] = None,
    lora_scale: Annotated[float | None, Option(help="Default: 1.")] = None,
    size: Annotated[str | None, Option(help="480p, 720p or WIDTHxHEIGHT. Default: the model's smallest.")] = None,
    frames: Annotated[int | None, Option(help="Default: the makers'.")] = None,
    guidance: Annotated[float | None, Option(help="Default: the makers'.")] = None,
    shift: Annotated[float | None, Option(help="Of the noise schedule. Default: the makers'.")] = None,
    dtype: Annotated[Literal["bfloat16", "float32"] | None, Option(help="Default: bfloat16; wan-mini float32.")] = None,
    machine: Group,
    launch: Group,
    capture_only: Annotated[bool, Option("--capture-only", help="Save latents, for `decode` elsewhere.")] = False,
    drop_latents: DropLatents = False,
    rating: Group,
    dry_run: DryRun = False,
) -> None:
    """Capture a video model's predictions as it denoises, label each step pair, and print Table 7 with Comp.×Rub.

    Run the same command again to resume.
    """
    if context.invoked_subcommand:
        if sys.argv[1] != context.invoked_subcommand:
            raise ValueError(f"options for {context.invoked_subcommand} go after it")
        return
    if capture_only and drop_latents:
        raise ValueError("--capture-only makes nothing but latents; give --drop-latents to `decode`")
    if keep is not None and prune_at is None:
        raise ValueError("--keep needs --prune-at")
    if capture_only and prune_at is not None:
        raise ValueError("--prune-at must decode to choose seeds, so it takes no --capture-only")
    setup, engine = Setup.asked(keep_latents=not drop_latents, **machine), choose_engine(machine["device"], **launch)
    plan = make_plan(
        model,
        weights,
        _suite(instances, image=image, prompt=prompt, reference=reference, look=look, oracle=oracle),
        whole_numbers("--seeds", seeds),
        steps=steps,
        stop_after=stop_after,
        at=step_choice(at),
        view=view,
        size=size,
        frames=frames,
        guidance=guidance,
        shift=shift,
        dtype=dtype,
        layers=step_choice(layers, "--layers"),
        ensemble=ensemble,
        ensemble_steps=ensemble_steps,
    )
    out = out or Path("runs", plan.model.name)
    plan = with_lora(plan, lora or [], lora_scale, RunFolder(out))
    if prune_at is None:
        return StudyFlow(out, rating, dry_run).study(plan, setup, engine, decode=not capture_only)
    Experiment(out, rating, dry_run, setup, engine).prune(Pruning.asked(plan, prune_at, keep, chosen=at is not None))


@app.command()
@with_groups(rating=rater_options)
def decode(
    *,
    run: RunPath,
    weights: Annotated[Path | None, Option(help="A folder with the model's vae/. Default: the hub's.")] = None,
    device: Device = None,
    stock: Stock = False,
    drop_latents: DropLatents = False,
    rating: Group,
    dry_run: DryRun = False,
) -> None:
    """Decode captured samples with the model's VAE alone, rate them and report."""
    StudyFlow(run, rating, dry_run).decode(weights, Setup(device, None, Speed(stock), not drop_latents))


@app.command()
@with_groups(rating=rater_options)
def rate(*, run: RunPath, rating: Group, dry_run: DryRun = False) -> None:
    """Rate what this rater has not rated yet, and write the results again. Needs no video model."""
    _flow(run, rating, dry_run).rate()


@app.command()
@with_groups(instances=suite_options, rating=rater_options)
def score(
    *,
    videos: Annotated[Path, Argument(help="A folder of one model's videos, or still images.")],
    instances: Group,
    out: Out = None,
    model: ModelName = None,
    rating: Group,
    dry_run: DryRun = False,
) -> None:
    """Give Comp.×Rub. scores to final videos that were made elsewhere."""
    flow = _flow(out or default_folder(model or videos.resolve().name, "scores"), rating, dry_run)
    flow.take_in(find_videos(videos, flow.run, _suite(instances).listing(), model))


@app.command("import")
@with_groups(instances=suite_options, rating=rater_options)
def import_steps(
    *,
    folder: Annotated[Path, Argument(help="Output of Chain-of-Steps or vbvr-rl, with steps counted from 0.")],
    instances: Group,
    prompt: Annotated[str | None, Option(help="The task, if there is no --suite.")] = None,
    at: At = None,
    steps: Annotated[
        int | None, Option(help="Denoising steps in all. Needed only if no final video was saved.")
    ] = None,
    out: Out = None,
    model: ModelName = None,
    rating: Group,
    dry_run: DryRun = False,
) -> None:
    """Make a run from step videos that were decoded elsewhere, rate it and report."""
    flow = _flow(out or default_folder(model or folder.resolve().name, "steps"), rating, dry_run)
    flow.take_in(find_steps(folder, flow.run, _suite(instances, prompt=prompt), model, step_choice(at), steps))


@app.command()
def export(
    run: RunPath,
    out: Annotated[Path, Argument(help="Such as eval/eval_res in a clone of VGI-Bench.")],
    model: Annotated[str | None, Option(help="The model's name in the files. Default: the run's.")] = None,
) -> None:
    """Copy a run's final videos under the names that VGI-Bench's own judge reads."""
    written, lacking = export_videos(RunFolder(run), out, model)
    print(f"{written} files are in {out}." + (f" {lacking} samples have no final video." if lacking else ""))


for command in (read, intervene, best_of, table, measures, compare, report, figures, agree, label, doctor):
    app.command()(command)


def _suite(options: Group, **more: Any) -> SuiteChoice:
    lists: Group = {name: words(options[name]) for name in ("tasks", "levels")}
    return SuiteChoice(**options | lists, **more)


def _flow(out: Path, rating: Group, dry_run: bool) -> Flow:
    return Flow(out, rating, dry_run)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # the arrows, in a log that is not UTF-8
    atexit.register(before_exit)
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # as tidy an end as Ctrl-C's
    try:
        app()
    except (ValueError, OSError) as error:
        # One line, unless it lists causes. An escape code from a file must not steer the terminal.
        items = (" ".join(item.split()) for item in str(error).replace("\x1b", "?").split("\n  "))
        print("error:", "\n  ".join(items), file=sys.stderr)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)
