"""Clips of `clock_running` and `remove_obstacle` with planted faults. planted.py degrades and writes them."""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from planted import Planted

from trajprobe.probes.tasks import clock_running, remove_obstacle
from trajprobe.probes.tasks.canvas import LEVELS, WIDE
from trajprobe.probes.tasks.remove_obstacle import PULL, rolled

# Each fault's state, and the violation that it must be charged with. With None, a readable clip has no violation.
FAULTS = {
    "clock": {
        "none": ("right", None),
        "ticking": ("right", None),
        "still": ("wrong", None),
        "short": ("wrong", None),
        "extra_turn": ("wrong", None),
        "reverse": ("wrong", "backwards"),
        "overshoot": ("wrong", "backwards"),
        "frozen_hour": ("wrong", "uncoupled"),
        "rigid": ("wrong", "uncoupled"),
        "jump": ("wrong", "jump"),
        "skip": ("wrong", "jump"),
        "duplicate": ("wrong", "duplicate"),
        "vanish": ("wrong", "vanished"),
        "redraw": ("wrong", "scene_changed"),
        "ghost": ("several", "duplicate"),
        "noise": ("unreadable", None),
    },
    "obstacle": {
        "none": ("right", None),
        "far_pull": ("right", None),
        "still": ("wrong", None),
        "other": ("wrong", None),
        "both": ("wrong", "second_block"),
        "through_block": ("wrong", "through_solid"),
        "through_wall": ("wrong", "through_solid"),
        "hang": ("wrong", "defies_gravity"),
        "jump": ("wrong", "jump"),
        "teleport": ("wrong", "jump"),
        "block_fades": ("wrong", "jump"),
        "duplicate": ("wrong", "duplicate"),
        "extra_block": ("wrong", "duplicate"),
        "vanish": ("wrong", "vanished"),
        "block_vanishes": ("wrong", "vanished"),
        "redraw": ("wrong", "scene_changed"),
        "ghost": ("several", "duplicate"),
        "noise": ("unreadable", None),
    },
}
KINDS = [(form, fault) for form, faults in FAULTS.items() for fault in faults]


class MotionCase(Planted):
    """One scene with one planted fault. A subclass has a `form`, a `task` module, a `unit` and `draw`."""

    def __init__(self, seed, fault, size=(640, 360), frames=49):
        state, self.violation = FAULTS[self.form][fault]
        super().__init__(seed, self.form, fault, state, size)
        level, look = str(self.rng.choice(LEVELS)), str(self.rng.choice(["shaded", "line"]))
        self.scene = self.task.generate(self.rng, level, WIDE, look)
        self.opacity, self.coin, self.pick = self.rng.uniform(0.35, 0.55), self.rng.random() < 0.5, self.rng.random()
        self.rules, self.frames, self.first_frame = self.scene.rules, frames, self._fit(self.scene.frame(0))

    def frame(self, progress):
        if self.fault == "ghost":
            images = (scene.frame(progress) for scene in (self.scene, self.scene.mistaken()))
            return cv2.addWeighted(next(images), 1 - self.opacity, next(images), self.opacity, 0)
        return self.draw({"still": 0, "jump": float(progress > 0.5)}.get(self.fault, progress))


class ClockCase(MotionCase):
    """Half of the clips have the minute hand on top, unlike the first frame. A unit is a third of the dial's radius."""

    form, task, unit = "clock", clock_running, 105

    def draw(self, progress):
        scene, fault, wanted = self.scene, self.fault, self.scene.minutes
        run = {
            "ticking": 5 * (progress * wanted // 5),
            "short": progress * (wanted - 5),
            "extra_turn": progress * (wanted + 60),
            "reverse": -progress * wanted,
            "overshoot": np.interp(progress, [0, 0.7, 1], [0, wanted + 8, wanted]),
            "skip": progress * (wanted - 18) + 18 * (progress > 0.5),
        }.get(fault, progress * wanted)
        hands = [("minute", run), ("hour", {"frozen_hour": 0, "rigid": 12 * run}.get(fault, run))]
        name = hands[self.pick < 0.5][0]
        if fault == "duplicate":
            hands.append((name, run - min(2 * progress, 1) * clock_running.HANDS[name][3] / 3))
        if fault == "vanish" and 0.3 < progress < 0.7:
            hands = [hand for hand in hands if hand[0] != name]
        image = scene.put_hands(scene.board, hands[:: -1 if self.coin else 1])
        if fault == "redraw" and progress > 0.4:  # a piece of the rim breaks out
            turn, radius = 2 * np.pi * self.pick, clock_running.RADIUS * WIDE.height
            place = (WIDE.width / 2 + radius * np.sin(turn), WIDE.height / 2 - radius * np.cos(turn))
            cv2.circle(image, np.int32(place), int(radius / 5), clock_running.DIAL[scene.look], -1)
        return image


class ObstacleCase(MotionCase):
    """A unit is as large beside the ball as a maze's tile is."""

    form, task, unit = "obstacle", remove_obstacle, remove_obstacle.GRIDS["wide"][1] / 0.6

    def draw(self, progress):
        scene, fault = self.scene, self.fault
        key = 1 - scene.key if fault == "other" else scene.key
        shares = {
            key: progress / PULL * (fault != "through_block"),
            1 - key: (progress - 0.6) / PULL * (fault == "both"),
        }
        blocks = [scene.shifted(index, max(shares.get(index, 0), 0)) for index in range(len(scene.blocks))]
        if fault == "far_pull" and key == 1:  # on and out of the picture
            blocks[1] = blocks[1] - (0, 8 * max(progress - PULL, 0))
        if fault == "block_vanishes" and progress > PULL / 2:
            del blocks[key]
        if fault == "extra_block" and progress > 0.4:
            blocks.append(scene.blocks[0] - scene.blocks[0].mean(0) + (2 + 16 * (scene.first.catch < 5), 0.7))

        path = scene.path(key)
        if fault == "through_wall":  # on into the next bin
            path = np.vstack([path, path[-1] + (2 if path[-1, 0] < 10 else -2, 0)])
        if fault == "hang":  # up to the top of the picture, where it stays
            path = np.array([path[0], (path[0, 0] - 2 * scene.first.way, 0.8)])
        balls = [rolled(path, {"teleport": float(progress > 0.5), "hang": 2 * progress}.get(fault, progress))]
        if fault == "duplicate":
            balls.append(rolled(scene.path(1 - key), progress * self.coin))
        if fault == "vanish" and 0.4 < progress < 0.7:
            balls = []
        board = self._redrawn if fault == "redraw" and progress > 0.4 else scene.board
        if fault == "block_fades" and progress < PULL:  # from its place into the one where it ends
            ends = ([*blocks[:key], scene.shifted(key, share), *blocks[key + 1 :]] for share in (0, 1))
            before, after = (scene.put_things(board, one, balls) for one in ends)
            return cv2.addWeighted(before, 1 - shares[key], after, shares[key], 0)
        return scene.put_things(board, blocks, balls)

    @cached_property
    def _redrawn(self):
        """The board without one of the dividers that stand free. The first eleven walls are the dividers."""
        scene, goal = replace(self.scene), self.scene.bin(self.scene.key)
        backed = {ramp.drop + (ramp.way > 0) for route in scene.routes for ramp in route}
        free = sorted(set(range(11)) - backed - {goal, goal + 1})
        del scene.walls[free[int(self.pick * len(free))]]
        return scene.board


CASES = {case.form: case for case in (ClockCase, ObstacleCase)}
