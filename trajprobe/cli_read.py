"""The command that reads one clip, outside any run."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from trajprobe.options import AsJson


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
    from trajprobe.probes.rules import read_clip
    from trajprobe.probes.task_rules import parse_rules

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
