"""What one frame shows of the blocks: where each is, and what else has their colours or should not be there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations

import cv2
import numpy as np

from trajprobe.probes.rules.block_scene import CONTRAST, SAME_HUE, BlockScene, angle, filled
from trajprobe.probes.rules.regions import blur, centre, depth, erode, grow, length, pieces

FAINT = 0.22  # the least opacity that is seen
SOLID = 0.72
MIXED = 10  # degrees off a block's hue: two blocks may show through each other here
DETOUR = 5  # degrees by which a blend's way between two hues may be longer than the straight one
RECOLOURED = 17
RESIZED = 0.23  # the change in length or width that counts, in widths of a block
WASHED_OUT = 0.85, 0.4  # saturation: from where, and how far, its loss is undone
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Patch:
    """An area that is nearest in hue to one block. `share` is of that block's area, `tint` in degrees off its hue."""

    block: int
    place: np.ndarray
    box: np.ndarray  # width and height
    sides: np.ndarray  # the shorter and the longer, whichever way it is turned
    area: float
    ink: np.ndarray
    strength: float
    outline: np.ndarray
    share: float = 1
    tint: float = 0
    reshaped: bool = False
    defaced: bool = False  # by a closer look than its outline gives


@dataclass
class Sight:
    """`blocks` has the likeliest patch for each block that is there."""

    blocks: dict[int, Patch] = field(default_factory=dict)
    copies: list[Patch] = field(default_factory=list)
    ghosts: list[Patch] = field(default_factory=list)
    changes: list[np.ndarray] = field(default_factory=list)


class Eye:
    """Every measure is compared with the same one in the first frame, blurred alike."""

    def __init__(self, scene: BlockScene) -> None:
        self._scene, self._contrast = scene, length(scene.inks)
        self._landmarks = np.flatnonzero(scene.landmarks)
        self._hues = scene.inks / self._contrast[:, None]
        self._brush = np.ones((2 * int(0.2 * scene.unit) + 1,) * 2, np.uint8)
        self._empty = cache(lambda sigma: blur(scene.empty, sigma))
        self._first_saturation = cache(lambda sigma: self._saturation(blur(scene.pixels, sigma)))
        self._allowed, self._models = cache(self._find_allowed), cache(self._find_models)
        if len(self._models(0)) < len(scene.names):
            raise ValueError("the first frame does not show each block in one plain colour")
        self.start = [self._models(0)[block] for block in range(len(scene.names))]

    def look(self, frame: np.ndarray, sigma: float, expected: np.ndarray) -> Sight:
        """Of two equal patches, the block is the one nearer to its expected place."""
        ink = self._ink(frame, sigma)
        patches = [part for patch in self._patches(ink) for part in self._compared(patch, sigma)]

        def unlike(patch: Patch) -> float:
            away = min(float(length(patch.place - expected[patch.block])) / self._scene.unit, 2)
            return abs(np.log(patch.share)) + abs(1 - patch.strength) + patch.tint / 30 + 0.15 * away

        sight = Sight({patch.block: patch for patch in sorted(patches, key=unlike, reverse=True)})
        spare = [patch for patch in patches if sight.blocks[patch.block] is not patch]
        sight.copies = [
            patch
            for patch in spare
            if patch.strength >= SOLID and patch.tint < MIXED and patch.share + sight.blocks[patch.block].share > 1.3
        ]
        sight.ghosts = self._ghosts(sight, patches, spare)
        known = [*sight.blocks.values(), *sight.ghosts, *(patch for patch in spare if patch.tint < MIXED)]
        sight.changes = self._changes(frame, sigma, known)
        self._inspect(sight, ink, sigma, expected)
        return sight

    def softness(self, sigma: float) -> float:
        """A frame's whole blur, in widths of a block."""
        return math.hypot(sigma, self._scene.reference.own_blur) / self._scene.unit

    def _inspect(self, sight: Sight, ink: np.ndarray, sigma: float, expected: np.ndarray) -> None:
        """For a kind of block of which more is known: mark those that are `defaced`."""

    def _ghosts(self, sight: Sight, patches: list[Patch], spare: list[Patch]) -> list[Patch]:
        """Where two arrangements show at once, blocks are pale or mixed: too many, too few, or blends of each other."""
        doubtful = [patch for patch in patches if patch.share > 0.4 and (patch.strength < SOLID or patch.tint > MIXED)]
        missing = len(self.start) - len(sight.blocks)
        doubtful += sight.copies[:missing]  # two hues can mix into a third
        extra = [patch for patch in spare if patch.share > 0.4]
        pale = any(patch.strength < SOLID and patch.tint < MIXED for patch in extra)
        blended = any(self._is_blend(patch, other.block) for patch, other in permutations(doubtful, 2))
        return doubtful if pale or blended or (len(doubtful) > 1 and (missing or extra)) else []

    def _is_blend(self, patch: Patch, other: int) -> bool:
        """Whether its hue lies on the way from its block's to the other's, as where the two share a place."""
        hues = self._hues[[patch.block, other]]
        return bool(patch.tint > MIXED and angle(hues, patch.ink).sum() < angle(*hues) + DETOUR)

    def _patches(self, ink: np.ndarray) -> Iterator[Patch]:
        inked = np.flatnonzero(length(ink) > FAINT * self._contrast.min())
        along = ink.reshape(-1, 3)[inked] @ self._hues.T
        nearest = along.argmax(1)
        opacity, owner = np.zeros(ink.shape[:2], np.float32), np.full(ink.shape[:2], -1, np.int8)
        opacity.flat[inked], owner.flat[inked] = (
            along[np.arange(len(inked)), nearest] / self._contrast[nearest],
            nearest,
        )
        owner[opacity < FAINT] = -1
        for block in range(len(self._hues)):
            # The seam between two blurred blocks has the hue of a third, but is thin.
            mask = filled(owner == block, 0.4 * self._scene.unit**2).view(np.uint8)
            mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, self._brush)
            for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                x, y, width, height = cv2.boundingRect(outline)
                box = np.s_[y : y + height, x : x + width]
                body = cv2.drawContours(np.zeros_like(mask[box]), [outline], 0, 1, cv2.FILLED, offset=(-x, -y))
                yield from self._measured(block, body.view(bool), ink[box], opacity[box], outline)

    def _measured(
        self, block: int, body: np.ndarray, ink: np.ndarray, opacity: np.ndarray, outline: np.ndarray
    ) -> Iterator[Patch]:
        """The strong part of a body, and then any faint copy that touches it. Arrays span the outline's box."""
        unit, inside = self._scene.unit, depth(body)
        core = inside > 0.4 * inside.max()
        strength = float(np.sort(opacity[core])[int(0.7 * np.count_nonzero(core))])
        own = ink[core].mean(0)
        moments = cv2.moments(filled(body & (opacity >= strength / 2) & (angle(ink, own) < SAME_HUE)).view(np.uint8))
        if (area := moments["m00"]) < 0.15 * unit**2:
            return
        spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        spread *= 12 / area  # a rectangle's squared sides
        place = outline.min((0, 1)) + np.array([moments["m10"], moments["m01"]]) / area
        size, sides = np.sqrt(spread.diagonal()), np.sqrt(abs(np.linalg.eigvalsh(spread)))
        yield Patch(block, place, size, sides, area, own, strength, outline)
        if np.count_nonzero(body) - area > 0.5 * unit**2:
            strong = filled(body & (opacity >= SOLID * strength))
            for faint in pieces(body & ~grow(strong, 0.2 * unit), 0.4 * unit**2):
                if depth(faint).max() > 0.25 * unit:  # the fringe that blur leaves is thinner
                    yield from self._measured(block, faint, ink, opacity, outline)

    def _ink(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """What the frame adds to the empty scene. A block that lies on a landmark is measured as if on the table."""
        scene, ink = self._scene, frame - self._empty(sigma)
        changed = self._landmarks[length(ink.reshape(-1, 3)[self._landmarks]) > CONTRAST]
        standing = frame.reshape(-1, 3)[changed] - scene.table
        covered = (length(standing[:, None] - scene.inks) < 0.3 * self._contrast).any(1)
        ink.reshape(-1, 3)[changed[covered]] = standing[covered]
        kept = self._saturation(frame) / self._first_saturation(sigma)
        if kept >= WASHED_OUT[0]:
            return ink
        grey = np.tile(_LUMA, (3, 1))
        return cv2.transform(ink, grey + (np.eye(3) - grey) / max(kept, WASHED_OUT[1]))

    def _saturation(self, frame: np.ndarray) -> float:
        """That of the most colourful blocks, wherever they are. A gain for each channel cannot undo its loss."""
        standing = (frame[::2, ::2] - self._scene.table).reshape(-1, 3)
        rank = -np.count_nonzero(self._scene.bodies) // 16
        return float(np.partition(length(standing - (standing @ _LUMA)[:, None]), rank)[rank]) + 1

    def _compared(self, patch: Patch, sigma: float) -> list[Patch]:
        """The patch measured against its block; or two, where a tile lies next to its own copy."""
        model = self._models(sigma).get(patch.block, self.start[patch.block])
        patch = replace(patch, strength=patch.strength / model.strength, tint=float(angle(patch.ink, model.ink)))
        share, stretch = patch.area / model.area, patch.box / model.box
        if model.sides[1] < 1.2 * model.sides[0] and stretch.max() > 1.8 and stretch.min() < 1.25:
            offset = (patch.box - model.box) / 2 * (stretch == stretch.max())
            return [replace(patch, place=patch.place + side * offset, box=model.box) for side in (-1, 1)]
        # Under blur, where a block seems to end depends on the colour of its neighbour, in the first frame too.
        sharp = self.start[patch.block].sides
        usual = patch.sides.clip(np.minimum(model.sides, sharp), np.maximum(model.sides, sharp))
        softness = self.softness(sigma)
        resized = abs(patch.sides - usual).max() / self._scene.unit > RESIZED + 0.5 * softness
        reshaped = resized or abs(np.log(share)) > RESIZED + 2 * softness
        return [replace(patch, share=share, reshaped=bool(reshaped))]

    def _changes(self, frame: np.ndarray, sigma: float, known: list[Patch]) -> list[np.ndarray]:
        """The places that are neither a block nor as they were."""
        low, high = self._allowed(sigma)
        differs = length(frame - cv2.min(cv2.max(frame, low), high)) > CONTRAST
        covered = np.zeros(differs.shape, np.uint8)
        for patch in known:
            cv2.drawContours(covered, [patch.outline], 0, 1, cv2.FILLED)
        differs &= cv2.dilate(covered, self._brush, iterations=2) == 0
        return [centre(piece) for piece in pieces(differs, 0.1 * self._scene.unit**2)]

    def _find_allowed(self, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Outside the blocks, a pixel may have any colour that lay within one pixel of it."""
        scene = self._scene
        first = blur(np.where(scene.bodies[..., None], scene.empty, scene.pixels), sigma)
        return erode(np.minimum(first, self._empty(sigma)), 1), grow(np.maximum(first, self._empty(sigma)), 1)

    def _find_models(self, sigma: float) -> dict[int, Patch]:
        patches = self._patches(self._ink(blur(self._scene.pixels, sigma), sigma))
        return {patch.block: patch for patch in sorted(patches, key=lambda patch: patch.area)}
