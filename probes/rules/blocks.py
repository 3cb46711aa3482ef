"""Read a clip in which blocks are rearranged. Each task says what an arrangement is called and how good it is."""

from abc import ABC, abstractmethod

import numpy as np

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.block_scene import BlockScene
from trajprobe.probes.rules.block_sight import Eye, Patch
from trajprobe.probes.rules.block_tracks import Tracks
from trajprobe.probes.rules.footage import Clip, Footage
from trajprobe.probes.rules.overlay import draw_evidence

MOST_BLUR = 0.25  # in widths of a block
HAZE = 0.5  # the opacity under which a block's last place is no answer
HAUNTED = 0.15  # the share of a clip in which ghosts make it `several`, though its end is clear
TOLERANCE = 0.25  # in spacings


class BlockReader(ABC):
    """`spacing` is the distance between neighbouring places, in working pixels."""

    def __init__(self, scene: BlockScene, spacing: float, eye: Eye) -> None:
        self.scene, self.spacing, self.eye = scene, spacing, eye

    @abstractmethod
    def answer(self, patches: list[Patch]) -> list[str]:
        """A name for each patch at its place."""

    @abstractmethod
    def progress(self, blocks: dict[int, Patch]) -> float:
        """1 at the goal, and 0 or less if no nearer to it than the start. Blocks may be missing."""

    def faults(self, tracks: Tracks) -> dict[str, list[np.ndarray]]:
        return tracks.faults()

    def caveats(self, footage: Footage) -> list[str]:
        """What could not be checked in this clip."""
        return []

    def read(self, clip: Clip) -> tuple[Reading, np.ndarray]:
        scene, footage = self.scene, Footage(clip, self.scene.reference)

        def unreadable(why: str) -> tuple[Reading, np.ndarray]:
            return Reading(state="unreadable", evidence=[why]), draw_evidence(footage.last_frame, scene.window)

        legible = footage.matched & (np.hypot(footage.blur, scene.reference.own_blur) <= MOST_BLUR * scene.unit)
        if not footage.is_legible(legible):
            return unreadable("the scene cannot be made out")
        tracks = Tracks(self.eye, footage, legible, scene.unit, self.spacing)
        last, haunted = tracks.sights[-1], [sight.ghosts for sight in tracks.sights if sight.ghosts]
        ghosts = last.ghosts or (haunted[len(haunted) // 2] if len(haunted) > HAUNTED * len(footage) else [])
        if 2 * len(last.blocks) <= len(scene.names) and (last.ghosts or last.changes):
            return unreadable("most blocks cannot be made out")
        if not ghosts and any(patch.strength < HAZE for patch in last.blocks.values()):
            return unreadable("a block dissolves into haze")
        faults = self.faults(tracks)
        faults["duplicate"] = faults["duplicate"] or [patch.place for patch in ghosts[:1]]
        patches = [*last.blocks.values(), *last.copies]
        overlay = draw_evidence(
            footage.last_frame,
            scene.window,
            answer=[*tracks.places.reshape(-1, 2)],
            faults=[place for places in faults.values() for place in places],
            candidates=[patch.place for patch in ghosts],
        )
        progress, slid = self.progress(last.blocks), 1 - tracks.jumped
        comp = 1.0 if progress == 1 and slid > 0.75 and not ghosts else 0.5 if progress * slid >= 0.5 else 0.0
        outcome = "the goal is reached" if progress == 1 else f"{max(progress, 0):.0%} of the disorder is undone"
        evidence = [outcome] + [f"{kind}: {len(places)}" for kind, places in faults.items() if places]
        width = scene.reference.shape[1]
        # Places are compared as sets, so each block has a sheet of its own.
        sheets = np.reshape([(0, 10 * patch.block) for patch in patches], (-1, 2))
        places = scene.window.to_picture(np.reshape([patch.place for patch in patches], (-1, 2))) / width + sheets
        reading = Reading(
            state="several" if ghosts else "right" if progress == 1 and not any(faults.values()) else "wrong",
            answer=self.answer(patches),
            violations={kind: len(places) for kind, places in faults.items()},
            comp=comp,
            evidence=["faint candidates coexist"] * bool(ghosts) + evidence + self.caveats(footage),
            places=places.round(4).tolist(),
            tolerance=round(TOLERANCE * self.spacing * scene.window.factor / width, 4),
        )
        return reading, overlay
