"""The command that reads one clip, outside any run."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from trajprobe.options import AsJson
lazy from trajprobe.probes.media import read_frames, read_image, write_image
lazy from trajprobe.probes.rules import read_clip
lazy from trajprobe.probes.suites.instance import read_json
lazy from trajprobe.probes.task_registry import find_task
lazy from trajprobe.probes.task_rules import AnyRules, parse_rules


def read(
    clip: Annotated[Path, Argument(help="Any model's video.")],
    task: Annotated[str | None, Option(help="Any task that has rules. Default: that of --rules, or maze.")] = None,
    rules: Annotated[Path | None, Option(help="A rules.json. The options below replace its fields.")] = None,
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
    given = {"agent": agent, "goal": goal, "floor": floor, "target": target and target.split(","), "mark": mark}
    chosen = _rules(task, rules, given)
    reading, picture = read_clip(lambda: read_frames(clip), chosen, read_image(first_frame) if first_frame else None)
    if overlay:
        write_image(overlay, picture)
    summary = reading.summary()
    if not as_json:
        summary["answer"] = " ".join(reading.answer or ["none"])
        summary["violations"] = ", ".join(f"{kind} {n}" for kind, n in reading.violations.items() if n) or "none"
        summary["evidence"] = "; ".join(reading.evidence)
    print(json.dumps(summary) if as_json else "\n".join(f"{name:11}{value}" for name, value in summary.items()))


def _rules(task: str | None, path: Path | None, options: dict[str, Any]) -> AnyRules:
    fields = read_json(path) if path else {}
    if not isinstance(fields, dict):
        raise ValueError(f"cannot read the rules {path}: they are not a JSON object")
    if task and fields.get("task", task) != task:
        raise ValueError(f"{path} holds rules for {fields['task']}, not for {task}")
    task = find_task(task or str(fields.get("task", "maze"))).name
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return parse_rules(fields | given | {"task": task})
    except ValueError as error:
        fault = str(error).removeprefix(f"{task}.")
        if fault.startswith(tuple(f"{name}{end}" for name in (given if path else options) for end in ":.")):
            raise ValueError(f"--{fault} (for --task {task})") from error
        where = f"cannot read the rules {path}" if path else f"--task {task} needs --rules FILE"
        raise ValueError(f"{where}: {fault}") from error
