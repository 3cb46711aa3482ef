"""Groups of command-line options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from trajprobe.models.fast.choice import ATTENTION

Group = dict[str, Any]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA when present.")]
Stock = Annotated[bool, Option("--stock", help="Turn every fast path off.")]
DropLatents = Annotated[bool, Option("--drop-latents", help="Delete each sample's latents once its clips are whole.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check everything, count a VLM's calls and images, and stop.")]
Form = Literal["text", "csv", "json", "markdown", "latex"]


def suite_options(
    suite: Annotated[
        str | None, Option(help="vgi-bench, or a folder in its or VBVR's form. A study's default: builtin.")
    ] = None,
    tasks: Annotated[str, Option(help="Tasks, such as maze,sorting; or all built-in ones.", show_default=False)] = "",
    levels: Annotated[str, Option(help="Only these levels, such as lv1,lv3.", show_default=False)] = "",
    limit: Annotated[
        int | None, Option(help="How many instances. Default: 117 built-in, or all of a folder's.")
    ] = None,
    draw_seed: Annotated[int | None, Option(help="Which of VGI-Bench's instances --limit draws. Default: 0.")] = None,
    rules: Annotated[Path | None, Option(help="A rules.json for your instances that have none.")] = None,
    rubric: Annotated[Path | None, Option(help="A rubric.txt for your instances that have none.")] = None,
) -> None:
    """Become a SuiteChoice."""


def rater_options(
    rater: Annotated[
        str | None, Option(help="rules (the default), gemini, openai:MODEL, local, local:MODEL or a plugin's.")
    ] = None,
    base_url: Annotated[str | None, Option(help="The server for openai:MODEL. Default: OpenAI's.")] = None,
    repeats: Annotated[int, Option(help="VLM: an odd number of votes on each question.")] = 1,
    max_calls: Annotated[int | None, Option(help="VLM: stop after this many requests.")] = None,
    concurrency: Annotated[int, Option(help="VLM: requests at a time.")] = 32,
    timeout: Annotated[float, Option(help="VLM: seconds to wait for a reply.")] = 600,
    sheets: Annotated[bool, Option("--sheets", help="VLM: send each call's pictures as one contact sheet.")] = False,
    state_fps: Annotated[float, Option(help="VLM: frames a second from which a snapshot is read.")] = 4,
    measure: Annotated[
        Literal["all", "final", "comp", "rub"], Option(help="Judge: final skips Rub. where Comp. is 0.")
    ] = "all",
    even_fps: Annotated[float | None, Option(help="Judge: sample Rub. evenly at this rate, with no zoom.")] = None,
    windows: Annotated[bool, Option(help="Judge: show Rub.'s frames ten at a time.")] = True,
    temperature: Annotated[float | None, Option(help="VLM. Default: 0, or 0.7 with --repeats.")] = None,
    max_tokens: Annotated[int, Option(help="VLM: the longest reply, thinking included.")] = 8000,
    json_schema: Annotated[
        bool, Option("--json-schema", help="VLM: have the server enforce the reply's form.")
    ] = False,
    request_fields: Annotated[str | None, Option(help="VLM: JSON to add to each request; null drops a field.")] = None,
) -> None:
    """Become a RaterChoice."""


def machine_options(
    device: Device = None,
    offload: Annotated[Literal["none", "model", "group"] | None, Option(help="Default: by free memory.")] = None,
    attention: Annotated[str, Option(help=f"auto, {', '.join(ATTENTION)}. auto is the fastest correct one.")] = "auto",
    compile: Annotated[bool | None, Option(help="torch.compile. Default: for a large model on a GPU.")] = None,
    stock: Stock = False,
) -> None:
    """Become a Setup."""


def launch_options(
    gpus: Annotated[int | None, Option(help="Start this many workers, one on each GPU.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the workers as Slurm jobs, and watch them.")] = False,
    partition: Annotated[str | None, Option(help="Slurm: the partition.")] = None,
    time: Annotated[
        str | None, Option(help="Slurm: a job's limit, after which it is requeued. Default: 4:00:00.")
    ] = None,
    sbatch: Annotated[list[str] | None, Option(help="Slurm: one more option, such as account=lab.")] = None,
) -> None:
    """Become an Engine."""


def with_groups(**groups: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Put a group's options in place of the command's parameter of that name, which gets their values as a dict."""
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def expanded(**values: Any) -> None:
            grouped = {name: {option: values.pop(option) for option in options} for name, options in members.items()}
            command(**values, **grouped)

        parameters = [
            option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for option in members.get(name, {name: parameter}).values()
        ]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return expanded

    return decorate
