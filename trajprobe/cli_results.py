"""The commands that read results. None needs the video model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from trajprobe.arguments import step_choice
from trajprobe.options import AsJson, Form, Group, with_groups
from trajprobe.probes.collector import collector_paused
lazy from trajprobe import output
lazy from trajprobe.analysis import results
lazy from trajprobe.analysis.agreement import agreement
lazy from trajprobe.analysis.plots.saving import save_figures
lazy from trajprobe.analysis.pooling import Pool, pool
lazy from trajprobe.analysis.results import Tables, grouping

Sources = Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or CSV files of pair labels.")]
Whose = Annotated[str | None, Option(help="Whose results, by the start of its name. Default: the last rater's.")]
By = Annotated[
    list[str] | None, Option(help="Group by run, model, task, domain, skill or level, or by several: task,level.")
]
Format = Annotated[Form, Option("--format", case_sensitive=False, help="The form to print.")]


def pool_options(
    rater: Whose = None,
    at: Annotated[str | None, Option(help="Form the pairs from only these of the captured steps.")] = None,
    mixed: Annotated[bool, Option("--mixed", help="Count runs together though their steps or raters differ.")] = False,
) -> None:
    """Become the arguments of `pool`."""


@with_groups(choice=pool_options)
def table(
    *,
    runs: Sources,
    by: By = None,
    several_as_wrong: Annotated[bool, Option("--several-as-wrong", help="Count “several” as a wrong answer.")] = False,
    choice: Group,
    form: Format = "text",
    as_json: AsJson = False,
) -> None:
    """Print Table 7 and the scores, with 95% intervals, of runs finished or not."""
    show(lambda: results.table7(_pool(runs, choice), by=by, several_is_wrong=several_as_wrong), form, as_json)


@with_groups(choice=pool_options)
def measures(*, runs: Sources, by: By = None, choice: Group, form: Format = "text", as_json: AsJson = False) -> None:
    """Print what Table 7 hides: other counts of self-correction, when samples commit, and more."""
    show(lambda: results.measures(_pool(runs, choice), by=by), form, as_json)


@with_groups(choice=pool_options)
def compare(
    *,
    first: Annotated[Path, Argument(help="The base: a run folder or a label file.")],
    second: Annotated[Path, Argument(help="Another, on the same instances.")],
    by: By = None,
    choice: Group,
    form: Format = "text",
    as_json: AsJson = False,
) -> None:
    """Print the second run minus the first, paired by instance, with 95% intervals."""
    show(lambda: results.compare(first, second, by=by, **_chosen(choice)), form, as_json)


@with_groups(choice=pool_options)
def report(
    *,
    runs: Sources,
    out: Annotated[
        Path | None,
        Option(
            help="An .html file, or a folder to share that gets the clips too. "
            "Default: the run's own report and CSV files, or ./report.html for several."
        ),
    ] = None,
    choice: Group,
) -> None:
    """Write the self-correction report, and print its main tables."""
    raise typer.Exit(output.report(_pool(runs, choice), out))


@with_groups(choice=pool_options)
def figures(
    *,
    runs: Sources,
    out: Annotated[Path, Option(help="The folder to write them to.")] = Path("figures"),
    form: Annotated[Literal["pdf", "svg", "png"], Option("--format", case_sensitive=False)] = "pdf",
    sample: Annotated[
        list[str] | None, Option(help="A filmstrip's sample, as INSTANCE or INSTANCE:SEED. Default: one that changes.")
    ] = None,
    by: By = None,
    choice: Group,
) -> None:
    """Save the report's figures as files."""
    found = _pool(runs, choice)
    for path in save_figures(found, out, form, grouping(by), sample or []):
        print(path)
    raise typer.Exit(output.warn(found))


def agree(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder, or a CSV file of pair labels.")],
    rater: Annotated[str | None, Option(help="A rater of the run, or a label file. Default: the last rater.")] = None,
    against: Annotated[str | None, Option(help="The rater or label file to compare with. Default: the rules.")] = None,
    form: Annotated[Form, Option("--format", case_sensitive=False, help="csv lists the disagreements.")] = "text",
    as_json: AsJson = False,
) -> None:
    """Show how far two raters agree, and where they do not: by default, a run's VLM or person and the rules."""
    output.show_agreement(agreement(run, against, rater), "json" if as_json else form)


def _pool(runs: list[Path], choice: Group) -> Pool:
    return pool(*runs, **_chosen(choice))


def _chosen(choice: Group) -> Group:
    return choice | {"at": step_choice(choice["at"])}


def show(make: Callable[[], Tables], form: Form, as_json: bool) -> None:
    with collector_paused():  # until the rows are let go again
        status = output.show(make(), "json" if as_json else form)
    raise typer.Exit(status)
