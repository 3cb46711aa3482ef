"""Seeded generators for the built-in tasks."""

from collections.abc import Callable

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.tasks import maze, pick_unique
from trajprobe.probes.tasks.canvas import Canvas, Scene, is_held_out

TASKS: dict[str, Callable[[np.random.Generator, str, Canvas, Look], Scene]] = {
    "maze": maze.generate,
    "pick_unique": pick_unique.generate,
}


def draw_scene(rng: np.random.Generator, task: str, level: str, canvas: Canvas, look: Look, *, held_out: bool) -> Scene:
    """The next scene from this generator on the chosen side of wan-mini's training split."""
    while is_held_out(scene := TASKS[task](rng, level, canvas, look)) != held_out:
        pass
    return scene
