"""Read a `remove_obstacle` clip: which blocks moved, where the ball ended, and whether that could have happened."""

from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import Clip, Footage, Window
from trajprobe.probes.rules.obstacle_ball import Flight
from trajprobe.probes.rules.obstacle_blocks import Blocks, Moves
from trajprobe.probes.rules.overlay import draw_evidence
from trajprobe.probes.rules.regions import blur, diameter, grow, length, pieces, union
from trajprobe.probes.rules.spots import Track, find_spots, is_haze, sightings, strongest
from trajprobe.probes.rules.stage import Stage, pixels
from trajprobe.probes.schema import Record
from trajprobe.probes.task_rules import Fraction, TypedColour

WORKING_AREA = 240 * 135
SWOLLEN = 2.3  # times the ball's own ink; two balls that touch hold less


def _ordered(area: tuple[float, ...]) -> tuple[float, ...]:
    if area[0] >= area[2] or area[1] >= area[3]:
        raise ValueError("write a box as [left, top, right, bottom], in fractions of the width and height")
    return area


Area = Annotated[tuple[Fraction, Fraction, Fraction, Fraction], AfterValidator(_ordered)]


class ObstacleRules(Record):
    """Boxes around the block to move, each other block and the place where the ball must end; and two colours."""

    task: Literal["remove_obstacle"] = "remove_obstacle"
    obstacle: Area
    decoys: list[Area] = []  # noqa: RUF012 (pydantic copies it)
    goal: Area
    ball: TypedColour
    block: TypedColour


class ObstacleReader:
    def __init__(self, first_frame: np.ndarray, rules: ObstacleRules) -> None:
        height, width = first_frame.shape[:2]
        window = Window.around((0, 0, width, height), (width * height / WORKING_AREA) ** 0.5)
        grid = pixels(window)

        def corners(area: Area) -> np.ndarray:
            return window.from_picture(np.reshape(area, (2, 2)) * (width, height) - 0.5)

        areas = sorted([rules.obstacle, *rules.decoys])  # blocks are numbered from the left
        boxes = [((grid >= low) & (grid <= high)).all(2) for low, high in map(corners, areas)]
        self._key, self._goal = areas.index(rules.obstacle), corners(rules.goal)
        self._anywhere = np.ones(grid.shape[:2], bool)
        colours = {"ball": rules.ball, "block": rules.block}
        self._stage = stage = Stage(first_frame, window, colours, (self._anywhere, self._anywhere))
        balls, bodies = pieces(stage.bodies[0], 12), [stage.bodies[1] & box for box in boxes]
        if len(balls) != 1:
            raise ValueError(f"the first frame must show one ball, over 2% of its width across, not {len(balls)}")
        for area, body in zip(areas, bodies, strict=True):
            if np.count_nonzero(body) < 6:
                raise ValueError(f"the box {list(area)} holds no block; give fractions of the width and height")
        self._size = size = diameter(balls[0])
        if pieces(stage.bodies[1] & ~grow(union(boxes, grid), size / 3), 12):
            raise ValueError("the first frame shows a block that is in no box; list it under decoys")
        standing = np.where(stage.near, 0, length(stage.scene - stage.ground)).astype(np.float32)
        self._walls = (standing > 45) & (standing > 0.55 * grow(standing, size / 3))
        self._open = ~grow(self._walls | stage.bodies[1], size / 3)  # compression leaves false tints along edges
        self._blocks = Blocks(stage.first_inks[1], bodies, self._walls, size)
        self._model = cache(lambda sigma: strongest(self._smooth(blur(stage.first_inks[0], sigma)), size / 2))
        if self._in_goal(self._model(0).place):
            raise ValueError("the ball is in the goal from the start")

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        stage, size = self._stage, self._size
        footage = Footage(clip, stage.reference)
        if not footage.is_legible(footage.matched):
            return stage.unreadable(footage, "the scene cannot be made out")
        seen, views, hazy = [], [], []
        for t, sigma in enumerate(footage.blur):
            (ink, block_ink), model = stage.inks(footage, t), self._model(sigma)
            ink = self._smooth(ink)
            seen.append(sightings(ink, model, size / 2, 1.5 * size))
            hazy.append(not seen[-1] and is_haze(ink * self._open, model))
            views.append(self._blocks.look(block_ink, sigma, ink > 0.35 * model.peak))
        track, moves = Track(self._model(0).place, seen), Moves(self._blocks, views)
        ghosts = track.ghosts() + moves.ghosts
        if not ghosts and any(hazy[spell[len(spell) // 2]] for spell in track.absences()):
            return stage.unreadable(footage, "the ball dissolves into haze")

        flight = Flight(track, size, self._walls, self._blocks.bodies, [view.home for view in views])
        swollen = [spot.place for spot in find_spots(ink, model.peak / 2, size) if spot.amount > SWOLLEN * model.amount]
        faults = {
            "second_block": [self._blocks.places[index] for index in moves.moved[1:]],
            "through_solid": flight.crossings() + moves.crossings,
            "defies_gravity": flight.floatings([[blob.place for blob in view.loose] for view in views]),
            "jump": flight.jumps + moves.jumps,
            "duplicate": track.duplicates() + moves.duplicates or ghosts[:1],
            "vanished": [track.before(spell.start) for spell in track.absences()] + moves.vanishings,
            "scene_changed": stage.changes(footage, (self._anywhere, self._anywhere), size**2 / 10) or swollen,
        }
        overlay = draw_evidence(
            footage.last_frame,
            stage.window,
            answer=[*track.places, *moves.trail],
            faults=[place for places in faults.values() for place in places],
            candidates=ghosts,
            goal=self._goal.mean(0),
        )
        return self._reading(track, flight, moves, faults, bool(ghosts)), overlay

    def _reading(
        self, track: Track, flight: Flight, moves: Moves, faults: dict[str, list[np.ndarray]], several: bool
    ) -> Reading:
        arrived = self._in_goal(track.places[-1])
        comp = ((arrived and flight.skipped < 0.25) + (self._key in moves.slid)) / 2
        ends = np.array([track.places[-1], *track.twins(), *track.ghosts()])
        cells = np.rint((ends - self._goal.mean(0)) / np.ptp(self._goal, axis=0)).astype(int)
        window, width = self._stage.window, self._stage.reference.shape[1]
        names = [f"block{index + 1}" for index in moves.moved]
        evidence = [
            f"moved: {', '.join(names) or 'no block'}; the obstacle is block{self._key + 1}",
            f"the ball {'ends in' if arrived else 'does not reach'} the goal",
        ]
        return Reading(
            state="several" if several else "right" if comp == 1 and not any(faults.values()) else "wrong",
            answer=names + sorted({f"ball_x{x:+}_y{y:+}" for x, y in cells}),
            violations={kind: len(places) for kind, places in faults.items()},
            comp=min(comp, 0.5) if several else comp,
            evidence=["faint candidates coexist"] * several + evidence + [kind for kind in faults if faults[kind]],
            # Moved blocks get places above the picture, so that none can be taken for the ball or for another.
            places=(window.to_picture(ends) / width).round(4).tolist() + [(index, -1) for index in moves.moved],
            tolerance=round(self._size * window.factor / width, 4),
        )

    def _smooth(self, ink: np.ndarray) -> np.ndarray:
        return blur(ink, self._size / 6)

    def _in_goal(self, place: np.ndarray) -> bool:
        return bool((self._goal[0] <= place).all() and (place <= self._goal[1]).all())
