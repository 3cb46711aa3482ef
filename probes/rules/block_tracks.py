"""Follow blocks through a clip, and find the rules that their movements break."""

import numpy as np

from trajprobe.probes.rules.block_sight import RECOLOURED, SOLID, Eye, Sight
from trajprobe.probes.rules.footage import Footage
from trajprobe.probes.rules.regions import length, runs

GONE = 0.35  # opacity; the blur of a quick movement leaves more
BRIEF = 0.025  # the share of a clip that is too short for a block to be missing or doubled in
WHOLE = 0.85  # of its area
COVERED = 0.15  # how far one block must reach over another, in widths of a block
LEAP, SUDDEN_LEAP = 2.5, 0.7  # in spacings: a step that is a jump at any pace, and one that is out of the block's pace


class Tracks:
    """Arrays are (legible frame, block). A block that is not seen is placed between its sightings."""

    def __init__(self, eye: Eye, footage: Footage, legible: np.ndarray, unit: float, spacing: float) -> None:
        self.times, self._unit, self._spacing = np.flatnonzero(legible), unit, spacing
        self._sizes = np.array([patch.box for patch in eye.start])
        self._start = np.array([patch.place for patch in eye.start])
        self.sights: list[Sight] = []
        count, expected = len(eye.start), self._start.copy()
        self.places, self._boxes = np.tile([self._start, self._sizes], (len(self.times), 1, 1, 1)).swapaxes(0, 1)
        self._strength, self._share, self._altered = (np.zeros((len(self.times), count)) for _ in range(3))
        for row, t in enumerate(self.times.tolist()):
            self.sights.append(sight := eye.look(footage.frame(t), footage.blur[t], expected))
            for block, patch in sight.blocks.items():
                self.places[row, block] = expected[block] = patch.place
                self._boxes[row, block], self._share[row, block] = patch.box, patch.share
                self._strength[row, block] = patch.strength
                altered = patch.reshaped or patch.defaced or patch.tint > RECOLOURED
                self._altered[row, block] = patch.strength >= SOLID and altered
        self._seen = self._strength > 0
        for block in np.flatnonzero(self._seen.any(0)).tolist():
            seen = self._seen[:, block]
            for axis in (0, 1):
                self.places[:, block, axis] = np.interp(self.times, self.times[seen], self.places[seen, block, axis])
        self._hidden = self._find_hidden()
        self._leaps = np.column_stack([self._find_leaps(block) for block in range(count)])

    @property
    def jumped(self) -> float:
        """The share of the blocks' whole displacement that they were not seen to travel."""
        unseen = length(np.diff(self.places, axis=0)) * ~(self._seen[1:] & self._seen[:-1])
        skipped = np.maximum(self._leaps.sum(0), unseen.sum(0)).sum()
        return min(float(skipped / max(length(self.places[-1] - self._start).sum(), 1)), 1)

    def faults(self) -> dict[str, list[np.ndarray]]:
        """A place for each time that a rule is broken."""
        plain = ~self._hidden & np.array([[not sight.ghosts] for sight in self.sights])
        copies = np.zeros_like(plain)
        for row, sight in enumerate(self.sights):
            copies[row, [patch.block for patch in sight.copies]] = True
        changed = np.array([bool(sight.changes) for sight in self.sights])
        return {
            "overlap": self.spells(self._hidden | self._crossings(), 0),
            "jump": list(self.places[self._leaps > 0]),
            "duplicate": [
                next(patch.place for patch in self.sights[spell[-1]].copies if patch.block == block)
                for block, flags in enumerate((copies & plain).T)
                for spell in self.lasting(flags)
            ],
            "vanished": self.spells((self._strength < GONE) & plain),
            "morphed": self.spells((self._altered > 0) & plain, 2 * BRIEF),
            "scene_changed": [self.sights[spell[-1]].changes[0] for spell in self.lasting(changed & plain.all(1))],
        }

    def lasting(self, flags: np.ndarray, brief: float = BRIEF) -> list[range]:
        """The spells that are not brief, or that last to the end. A brief break does not part two."""
        joined = flags.copy()
        for pause in runs(~flags):
            joined[pause] = pause.start > 0 and pause.stop < len(flags) and len(pause) <= 2 * BRIEF * len(flags)
        return [spell for spell in runs(joined) if flags[spell].sum() > brief * len(flags) or spell.stop == len(flags)]

    def spells(self, flags: np.ndarray, brief: float = BRIEF) -> list[np.ndarray]:
        """Where each lasting spell of each block begins."""
        return [self.places[spell[0], block] for block, own in enumerate(flags.T) for spell in self.lasting(own, brief)]

    def _overlaps(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (frame, block, other block, axis): how far apart the two are, and whether their extents overlap."""
        apart = self.places[:, :, None] - self.places[:, None]
        return apart, (sizes[..., None, :] + sizes[..., None, :, :]) / 2 - abs(apart) > COVERED * self._unit

    def _find_hidden(self) -> np.ndarray:
        """The spells in which a block is not whole and has another in its way, at their start or for the most part."""
        others = self._seen[:, None] & ~np.eye(len(self._sizes), dtype=bool)
        under = (self._overlaps(self._sizes)[1].all(3) & others).any(2)
        hidden = np.zeros_like(under)
        for block, share in enumerate(self._share.T):
            for spell in runs(share < WHOLE):
                covered, partly = under[spell, block], self._seen[spell, block]
                passing = spell.stop < len(share) and covered.mean() > 0.5
                hidden[spell, block] = passing or (covered & partly)[:2].any()
        return hidden

    def _crossings(self) -> np.ndarray:
        """Where two blocks in one lane change sides from one frame to the next, too quickly to be seen overlapping."""
        apart, lane = self._overlaps(self._boxes)
        turned = (apart[1:] * apart[:-1] < 0) & (abs(np.diff(apart, axis=0)) > self._unit)
        sliding = (self._leaps[1:] == 0) & (self._seen[1:] | self._seen[:-1])
        crossed = (turned & (lane[1:] & lane[:-1])[..., ::-1]).any(3) & sliding[:, None] & sliding[..., None]
        return np.vstack([np.zeros_like(self._seen[:1]), np.tril(crossed).any(2)])

    def _find_leaps(self, block: int) -> np.ndarray:
        """The length of each step that is a jump, at the frame where it lands."""
        rows = np.flatnonzero(self._seen[:, block] | self._hidden[:, block])
        steps = length(np.diff(self.places[rows, block], axis=0, prepend=self._start[None, block]))
        pace = steps / (1 + np.diff(self.times[rows] - rows, prepend=0)) / self._spacing  # illegible frames give time
        around = np.pad(pace, 1)
        sudden = (pace > SUDDEN_LEAP) & (pace > 3 * np.maximum(around[2:], around[:-2]))
        leaps = np.zeros(len(self.times))
        leaps[rows] = steps * (sudden | (pace > LEAP))
        return leaps
