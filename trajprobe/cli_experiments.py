"""The commands that branch a run, and that weigh its seeds."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trajprobe.arguments import fractions, whole_numbers
from trajprobe.cli_results import Format, Whose, show
from trajprobe.options import (
    AsJson,
    DropLatents,
    DryRun,
    Group,
    RunPath,
    launch_options,
    machine_options,
    rater_options,
    with_groups,
)
lazy from trajprobe.analysis.best_of import best_of as weigh_seeds
lazy from trajprobe.analysis.branches import interventions
lazy from trajprobe.experiment_flow import Experiment
lazy from trajprobe.probes.branches import Intervention
lazy from trajprobe.probes.launch.choice import choose_engine
lazy from trajprobe.probes.share import Setup
lazy from trajprobe.probes.store import RunFolder


@with_groups(machine=machine_options, launch=launch_options, rating=rater_options)
def intervene(
    *,
    run: RunPath,
    step: Annotated[str | None, Option(help="Branch after this step, or after each of several: 1,4,10.")] = None,
    noise: Annotated[str | None, Option(help="From 0, for none, to 1, for fresh noise. Default: 1.")] = None,
    frame: Annotated[str | None, Option(help="Noise only this latent frame, at every step from --step on.")] = None,
    plant: Annotated[
        str | None, Option(help="Plant an answer instead: wrong (built-in suite), or a video or folder of them.")
    ] = None,
    limit: Annotated[int | None, Option(help="Only the run's first so many instances.")] = None,
    seeds: Annotated[str | None, Option(help="Only these of the run's seeds.")] = None,
    weights: Annotated[Path | None, Option(help="As given to the study, if it was.")] = None,
    lora: Annotated[list[str] | None, Option(help="As given to the study, if it was a file or folder.")] = None,
    machine: Group,
    launch: Group,
    drop_latents: DropLatents = False,
    rating: Group,
    dry_run: DryRun = False,
    form: Format = "text",
    as_json: AsJson = False,
) -> None:
    """Branch each sample at a step, beside a control, and print recovery and damage.

    Run the same command again to resume. With no step or edit, it prints the results of all the run's branches.
    """
    if (step, noise, frame, plant) == (None,) * 4:
        if limit is not None or seeds is not None:
            raise ValueError("--limit and --seeds choose the samples to branch, so they need --step or --frame")
        return show(lambda: interventions(run, rating["rater"]), form, as_json)
    asked = Intervention(
        [] if step is None else whole_numbers("--step", step),
        [] if noise is None else fractions("--noise", noise),
        [] if frame is None else whole_numbers("--frame", frame),
        plant,
        limit,
        None if seeds is None else whole_numbers("--seeds", seeds),
    )
    setup, engine = Setup.asked(keep_latents=not drop_latents, **machine), choose_engine(machine["device"], **launch)
    plans = asked.plans(RunFolder(run), weights, lora or [])
    Experiment(run, rating, dry_run, setup, engine).intervene(plans, "json" if as_json else form)


def best_of(run: RunPath, rater: Whose = None, form: Format = "text", as_json: AsJson = False) -> None:
    """Print success against compute for a run's seeds: plain best-of-N, and pruned at each probed step."""
    show(lambda: weigh_seeds(run, rater), form, as_json)
