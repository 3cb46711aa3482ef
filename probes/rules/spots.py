"""Find a moving thing in its ink, and follow it from frame to frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from trajprobe.probes.rules.maze_agent import GHOST_TIME, Blob
from trajprobe.probes.rules.maze_sight import FAINT, SOLID
from trajprobe.probes.rules.regions import centre, extent, length, pieces, runs


@dataclass(frozen=True)
class Spot:
    """A patch of ink, out to half of its peak."""

    place: np.ndarray
    peak: float
    amount: float
    extent: int


def find_spots(ink: np.ndarray, least: float, reach: float) -> list[Spot]:
    """The patches whose peak is at least this high, largest first. A peak hides weaker ones within its reach."""
    side = 2 * round(reach) + 1
    above = ink - np.maximum(cv2.dilate(ink, np.ones((side, side), np.uint8)), least) / 2
    return [
        Spot(centre(above * piece), float(peak), float(ink[piece].sum()), extent(piece))
        for piece in pieces(above > 0)
        if (peak := ink[piece].max()) >= least
    ]


def strongest(ink: np.ndarray, reach: float) -> Spot:
    """The spot of ink that holds one thing."""
    return max(find_spots(ink, ink.max() / 2, reach), key=lambda spot: spot.amount)


def sightings(ink: np.ndarray, model: Spot, reach: float, smear: float, faint: float = FAINT) -> list[Blob]:
    """The copies of a thing whose solid form is `model`. One that is faint and longer by `smear` is smeared."""
    found = []
    for spot in find_spots(ink, faint * model.peak, reach):
        long = spot.extent > model.extent + smear
        # Motion blur thins a thing out but keeps its amount of ink.
        solid = spot.peak >= SOLID * model.peak or (not long and spot.amount >= 0.8 * model.amount)
        if spot.amount >= faint * model.amount:
            found.append(Blob(spot.place, solid, long and not solid))
    return found


def is_haze(ink: np.ndarray, model: Spot) -> bool:
    """Whether a thing's ink is still about, though too thin to be found."""
    return bool(ink[ink > 0.04 * model.peak + 3 * np.median(abs(ink))].sum() > 0.5 * model.amount)


def lasting(flags: np.ndarray) -> list[range]:
    """The spells that are too long to be flicker."""
    return [spell for spell in runs(flags) if len(spell) > len(flags) / 40]


def lurches(moves: np.ndarray, least: float) -> np.ndarray:
    """Which moves are longer than `least` and four times the usual pace."""
    moving = moves[moves > least / 12]
    return (moves > least) & (moves > 4 * (np.median(moving) if len(moving) > 2 else 0))


class Track:
    """One thing through a clip: `places[i]` is where it was seen in frame `times[i]`. Time -1 is the first frame."""

    def __init__(self, start: np.ndarray, seen: list[list[Blob]]) -> None:
        times, places, self._others = [-1], [start], []
        for t, blobs in enumerate(seen):
            ranked = sorted(blobs, key=lambda blob: (not blob.solid, length(blob.place - places[-1])))
            self._others.append(ranked[1:])
            times += [t] * bool(ranked)
            places += [blob.place for blob in ranked[:1]]
        self.times, self.places, self._seen = np.array(times), np.array(places), seen

    def absences(self) -> list[range]:
        return lasting(np.array([not blobs for blobs in self._seen]))

    def before(self, t: int) -> np.ndarray:
        """Where it was last seen before frame t."""
        return self.places[np.searchsorted(self.times, t) - 1]

    def twins(self, t: int = -1) -> list[np.ndarray]:
        """The places of its solid copies in frame t."""
        return [blob.place for blob in self._others[t] if blob.solid]

    def duplicates(self) -> list[np.ndarray]:
        """A place for each spell with a solid copy."""
        doubled = np.array([bool(self.twins(t)) for t in range(len(self._seen))])
        return [self.twins(spell[-1])[0] for spell in lasting(doubled)]

    def ghosts(self) -> list[np.ndarray]:
        """The candidates, where last seen, if faint ones coexist for long enough to matter."""
        haunted = [
            blobs
            for blobs, others in zip(self._seen, self._others, strict=True)
            if any(not blob.solid for blob in others) or any(blob.smeared for blob in blobs)
        ]
        return [blob.place for blob in haunted[-1]] if len(haunted) >= GHOST_TIME * len(self._seen) else []
