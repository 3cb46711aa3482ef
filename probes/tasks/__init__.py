"""Seeded generators for the built-in tasks."""

import numpy as np

from trajprobe.probes.records import Look
from trajprobe.probes.task_registry import find_task
from trajprobe.probes.tasks.canvas import Canvas, Scene, is_held_out


def draw_scene(rng: np.random.Generator, task: str, level: str, canvas: Canvas, look: Look, *, held_out: bool) -> Scene:
    """The next scene from this generator on the chosen side of wan-mini's training split. A plugin's task has none."""
    entry = find_task(task)
    generate = entry.part("generate")
    while True:
        scene = generate(rng, level, canvas, look)
        if entry.version or is_held_out(scene) == held_out:
            return scene
