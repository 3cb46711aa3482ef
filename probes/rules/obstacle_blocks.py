"""What the blocks of a `remove_obstacle` scene do. They share a colour, so each is known by its place."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from trajprobe.probes.rules.maze_agent import GHOST_TIME, Blob
from trajprobe.probes.rules.regions import blur, centre, distance_to, extent, grow, length, pieces
from trajprobe.probes.rules.spots import Spot, Track, lasting, lurches, sightings, strongest
from trajprobe.probes.rules.stage import inside

AT_HOME = 0.75  # the share of a block's ink that is still in its place
FAINT = 0.35  # blocks are as thin as the false tints that compression leaves along edges
TRACE = 0.27  # the opacity out to which a block's length is measured
MOVED = 0.5  # in ball diameters


@dataclass(frozen=True)
class View:
    """The blocks in one frame: which are at home, and all others' ink, in blobs and in blocks' worth."""

    home: np.ndarray
    loose: list[Blob]
    surplus: float
    at_border: bool
    in_wall: bool
    drawn_out: bool  # one block's ink lies along more than any block's length

    @property
    def has_extra(self) -> bool:
        """More solid blocks are loose than have left their place. Two that touch are told by their ink."""
        solid, away = sum(blob.solid for blob in self.loose), np.count_nonzero(~self.home)
        return bool(solid and self.surplus > (0.4 if solid > away else 0.6 + 0.3 * away))


class Blocks:
    def __init__(self, ink: np.ndarray, bodies: list[np.ndarray], walls: np.ndarray, ball: float) -> None:
        self.bodies, self.places, self.ball = bodies, [centre(body) for body in bodies], ball
        self._walls, self._area = walls, min(map(np.count_nonzero, bodies))
        gaps = np.array([distance_to(body) for body in bodies])
        owns = [(gaps.argmin(0) == index) & (gap < ball) for index, gap in enumerate(gaps)]
        self._amounts = np.array([ink[own].sum() for own in owns])
        self._cores = np.array(bodies, np.float32).reshape(len(bodies), -1)
        self._border = ~inside(ink.shape, 2)

        @cache
        def softened(sigma: float) -> tuple[np.ndarray, Spot, int]:
            """Each block's ink, the spot that the least of them makes, and the length of the longest."""
            inks = np.array([blur(ink * own, sigma) for own in owns])
            smooth = [blur(one, ball / 8) for one in inks]
            least = min((strongest(one, ball / 2) for one in smooth), key=lambda spot: spot.amount)
            return inks, least, max(extent(piece) for one in smooth for piece in pieces(one > TRACE * least.peak))

        self._softened = softened

    def look(self, ink: np.ndarray, sigma: float, hidden: np.ndarray) -> View:
        """`hidden` is where a ball may cover a block."""
        inks, model, longest = self._softened(sigma)
        expected, shown = inks.sum(0), np.where(hidden, 0.02, 1).astype(np.float32)
        home = self._cores @ (np.minimum(ink, 1.2 * expected) * shown).ravel()
        home = home >= AT_HOME * (self._cores @ (expected * shown).ravel())
        rest = blur(ink - inks[home].sum(0), self.ball / 8)
        loose = sightings(rest, model, self.ball / 2, self.ball / 2, FAINT)
        solid = rest > model.peak / 2
        surplus = rest[grow(rest > FAINT * model.peak, 1 + sigma)].sum() - self._amounts[~home].sum()
        in_wall = bool(np.count_nonzero(solid & self._walls) > 0.25 * self._area)
        # Motion blur adds little to a block's length. A fade into a place that touches the old one adds much.
        drawn_out = any(
            extent(piece) > longest + self.ball / 2 and rest[piece].sum() < 1.3 * self._amounts.max()
            for piece in pieces(rest > TRACE * model.peak)
        )
        return View(home, loose, surplus / self._amounts.min(), bool(solid[self._border].any()), in_wall, drawn_out)


class Moves:
    """The blocks through a clip. `moved` numbers those that left their place, and `slid` those seen to do so."""

    def __init__(self, blocks: Blocks, views: list[View]) -> None:
        self.moved: list[int] = []
        self.slid: list[int] = []
        self.jumps: list[np.ndarray] = []
        self.trail: list[np.ndarray] = []
        for index, start in enumerate(blocks.places):
            track = Track(start, [[Blob(start, True)] if view.home[index] else view.loose for view in views])
            away = np.ones(len(views), bool)
            away[track.times[1:]] = length(track.places[1:] - start) > MOVED * blocks.ball
            if not lasting(away):
                continue
            moves = length(np.diff(track.places, axis=0)) / np.diff(track.times) / blocks.ball
            jumped = lurches(moves, 1)
            self.moved.append(index)
            self.slid += [index] * bool(not jumped.any() and away[track.times[1:]].any())
            self.jumps += list(track.places[1:][jumped])
            self.trail += list(track.places)

        def places(flags: list[bool] | np.ndarray) -> list[np.ndarray]:
            """For each spell, a loose block, or else the place that one has left."""
            ends = [views[spell[-1]] for spell in lasting(np.array(flags))]
            return [view.loose[-1].place if view.loose else blocks.places[view.home.argmin()] for view in ends]

        in_picture = np.cumsum([view.at_border for view in views]) == 0
        self.vanishings = places(in_picture & [view.surplus < -0.6 for view in views])
        self.duplicates = places([view.has_extra for view in views])
        self.crossings = places([view.in_wall for view in views])
        haunted = [
            view.loose
            for view in views
            if any(not blob.solid and (blob.smeared or len(view.loose) > 1) for blob in view.loose)
        ]
        self.ghosts = [blob.place for blob in haunted[-1]] if len(haunted) >= 2 * GHOST_TIME * len(views) else []
        fades = places([view.drawn_out for view in views])
        self.jumps = self.jumps or fades
        if self.ghosts or fades:  # a block that fades from one place into another has not slid there
            self.slid = []
