"""Sliding puzzles and rows of bars with planted faults. `planted.py` degrades and writes the clips."""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from planted import Planted

from trajprobe.probes.tasks import sliding_puzzle, sorting
from trajprobe.probes.tasks.blocks import COLOURS, Block, arranged
from trajprobe.probes.tasks.canvas import LEVELS, WIDE
from trajprobe.probes.tasks.maze import FLOOR

TASKS = {"sliding_puzzle": sliding_puzzle, "sorting": sorting}
# Each fault's state, and the violation that it must be charged with. With None, a readable clip has no violation.
_SHARED = {
    "none": ("right", None),
    "detour": ("right", None),
    "still": ("wrong", None),
    "short": ("wrong", None),
    "mistaken": ("wrong", None),
    "jump": ("wrong", "jump"),
    "skip": ("wrong", "jump"),
    "through": ("wrong", "overlap"),
    "duplicate": ("wrong", "duplicate"),
    "vanish": ("wrong", "vanished"),
    "morph": ("wrong", "morphed"),
    "redraw": ("wrong", "scene_changed"),
    "ghost": ("several", "duplicate"),
    "noise": ("unreadable", None),
}
FAULTS = {
    "sliding_puzzle": _SHARED | {"outside": ("wrong", "off_board"), "renumber": ("wrong", "morphed")},
    "sorting": _SHARED | {"regrow": ("wrong", "morphed")},
}
KINDS = [(task, fault) for task, faults in FAULTS.items() for fault in faults]
SIZES = [((640, 360), 49), ((640, 360), 81), ((832, 468), 49)]


def stretched(block, wider, longer):
    return Block(*(cv2.resize(part, None, fx=wider, fy=longer) for part in (block.keep, block.paint)))


def swell(progress, begin, end):
    """From 0 up to 1 and back, in this part of the action."""
    return float(np.interp(progress, np.linspace(begin, end, 4), [0, 1, 1, 0]))


class Case(Planted):
    """One scene with one planted fault. Blur is measured in tiles or in widths of a bar."""

    def __init__(self, seed, task, fault, size=None, frames=None):
        state, self.violation = FAULTS[task][fault]
        super().__init__(seed, task, fault, state, size)
        rng = self.rng
        level, look = str(rng.choice(LEVELS)), str(rng.choice(["shaded", "line"]))
        self.scene = scene = TASKS[task].generate(rng, level, WIDE, look)
        drawn = SIZES[rng.integers(len(SIZES))]
        self.size, self.frames = size or drawn[0], frames or drawn[1]
        self.sliding = task == "sliding_puzzle"
        self.unit = scene.cell if self.sliding else sorting.MEASURES["wide"][2]
        self.opacity, self.chosen = rng.uniform(0.35, 0.55), int(rng.integers(len(scene.blocks)))
        self.chance = rng.random()
        self.rival, way = scene.mistaken(), scene.way
        if fault == "detour":  # a wrong move that is taken back: longer than the reference, and as right
            self.scene = replace(scene, way=[way[0], self.rival.way[1], *way])
            self.frames = frames or 81
        self.played = {"mistaken": self.rival}.get(fault, self.scene)
        self.rules = scene.rules
        self.first_frame = self._fit(scene.frame(0))

    def frame(self, progress):
        scene, fault, moves = self.played, self.fault, len(self.played.way) - 1
        if fault == "ghost":
            return cv2.addWeighted(scene.frame(progress), 1 - self.opacity, self.rival.frame(progress), self.opacity, 0)
        skipped = int(self.chance * moves)
        shown = {
            "still": 0,
            "short": progress * (moves - 0.5 - 0.5 * (moves > 1 and self.chance < 0.5)) / moves,
            "jump": float(progress > 0.5),
            "skip": round(progress * moves) / moves if int(progress * moves) == skipped else progress,
            "outside": max(2 * progress - 1, 0),
            "regrow": 0,
        }.get(fault, progress)
        board, blocks, places = scene.board, list(scene.blocks), scene.places(shown)
        if fault == "through":
            places = self._through(progress)
        if fault == "duplicate" and progress > 0.3:
            blocks, places = [blocks[self.chosen], *blocks], [self._free_place(), *places]
        if fault == "vanish" and progress > 0.3 and (progress < 0.7 or self.chance < 0.5):
            blocks, places = np.delete(blocks, self.chosen), np.delete(places, self.chosen, 0)
        if fault == "morph":
            share = swell(progress, 0.2, 0.9) if self.chance < 0.5 else min(2 * progress, 1)
            blocks[self.chosen] = stretched(blocks[self.chosen], 1, 1 - 0.4 * share)
        if fault == "renumber" and progress > 0.3:
            blocks[self.chosen] = self._renumbered
        if fault == "redraw" and progress > 0.4:
            board = self._redrawn()
        if fault == "outside":  # a tile at the left edge visits the table, before the puzzle is solved
            tile = int(np.argmin(scene.places(0)[:, 0]))
            places[tile, 0] -= 1.4 * self.unit * swell(progress, 0, 0.5)
        if fault == "regrow":  # no bar moves, but each takes the length that belongs at its place
            lengths = np.array(scene.lengths)
            grown = lengths + progress * (lengths[np.argsort(scene.way[0])] - lengths)
            blocks = [stretched(block, 1, factor) for block, factor in zip(blocks, grown / lengths, strict=True)]
            places[:, 1] -= (grown - lengths) / 2
        return arranged(board, blocks, places)

    @cached_property
    def _renumbered(self):
        """The chosen tile with any other digit, which need not be on the board."""
        digit = [number for number in range(1, 10) if number != self.chosen + 1][int(8 * self.chance)]
        side, colour = 2 * round(0.45 * self.scene.cell), COLOURS[self.scene.colours[self.chosen]]
        return Block.drawn(side, side, colour, self.scene.look, str(digit))

    def _through(self, progress):
        """Bars go straight to their places. Two tiles change places and back, and then the puzzle is solved."""
        scene = self.scene
        if not self.sliding:
            return (1 - progress) * scene.places(0) + progress * scene.places(1)
        places = scene.places(max(progress - 0.4, 0) / 0.6)
        pair = [self.chosen, np.argsort(np.linalg.norm(places - places[self.chosen], axis=1))[1]]
        places[pair] += swell(progress, 0, 0.4) * (places[pair[::-1]] - places[pair])
        return places

    def _free_place(self):
        """The cell that ends up empty, or the corner of the tray."""
        return self.scene.centres(np.array(self.scene.way[-1].index(0))) if self.sliding else np.array([150, 220])

    def _redrawn(self):
        """A piece of the rim is gone, or a thing of another colour has appeared."""
        board, floor = self.scene.board.copy(), FLOOR[self.scene.look]
        if self.chance < 0.5:
            top = int(np.argmax(board[:, 640].sum(1) < 400))
            return cv2.rectangle(board, (520, top - 4), (760, top + 34), floor, -1)
        return cv2.circle(board, (150, 200), 50, (70, 70, 70), -1)
