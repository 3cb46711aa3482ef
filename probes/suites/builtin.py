"""The suite that is generated from seeds."""

import re
import zlib
from collections.abc import Iterable

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.suites.instance import Instance, source_of
from trajprobe.probes.task_registry import DEFAULT_TASKS, known_task
from trajprobe.probes.task_rules import stored_rules
from trajprobe.probes.tasks import draw_scene
from trajprobe.probes.tasks.canvas import LEVELS, Canvas, Scene

PAPER_SAMPLES = 117


def builtin_suite(
    canvas: Canvas, look: Look, count: int, tasks: Iterable[str] = DEFAULT_TASKS, levels: Iterable[str] = LEVELS
) -> list[Instance]:
    """Tasks and levels take turns, so any count is balanced and a larger one extends a smaller."""
    kinds = [(task, level) for level in levels for task in tasks]
    return [_builtin(*kinds[index % len(kinds)], index // len(kinds), canvas, look) for index in range(count)]


def builtin_instance(task: str, level: str, name: str, canvas: Canvas, look: Look) -> Instance:
    """Make one instance of the suite again."""
    number = re.fullmatch(rf"{re.escape(f'{task}_{level}_')}([0-9]{{3}}|[1-9][0-9]{{3,}})", name)
    if not number or not known_task(task) or level not in LEVELS:
        raise ValueError(f"{task}/{name} is not an instance of the built-in suite")
    return _builtin(task, level, int(number[1]), canvas, look)


def _builtin(task: str, level: str, number: int, canvas: Canvas, look: Look) -> Instance:
    name = f"{task}_{level}_{number:03}"

    def scene() -> Scene:  # drawn anew each time: a scene keeps its full-size picture
        return draw_scene(np.random.default_rng(zlib.crc32(name.encode())), task, level, canvas, look, held_out=True)

    def film(played: Scene) -> Iterable[np.ndarray]:
        return map(played.frame, np.linspace(0, 1, canvas.frames))

    drawn = scene()
    return Instance(
        task=task,
        level=level,
        name=name,
        source=source_of(drawn.layout + f"{name} {look}".encode(), drawn.prompt),
        prompt=drawn.prompt,
        rubric=drawn.rubric,
        rules=stored_rules(drawn.rules),
        first_frame=lambda: scene().frame(0),
        final_frame=lambda: scene().frame(1),
        reference=lambda: film(scene()),
        solution=getattr(drawn, "solution", None),  # a plugin's scene may do without these two
        mistake=(lambda: film(scene().mistaken())) if hasattr(drawn, "mistaken") else None,
    )
