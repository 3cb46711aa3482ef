"""VGI-Bench's Comp.×Rub. protocol, with a verdict on the last frame beside it."""

from collections.abc import Sequence
from concurrent.futures import Future
from statistics import median
from typing import Any

from trajprobe.probes.verdicts import Comment, Item, Judgement, Pass, VlmSettings, Window
from trajprobe.probes.vlm.calls import Ask, replies, wait_for
from trajprobe.probes.vlm.pictures import Film
from trajprobe.probes.vlm.questions import Brief
from trajprobe.probes.vlm.timing import (
    COMPLETENESS_FPS,
    RUBRIC_FPS,
    ZOOM_FPS,
    Shot,
    grid,
    kept_nominations,
    windows,
    zoom,
)


def judge_rates(settings: VlmSettings) -> set[float]:
    """The rates at which the judge may sample a clip."""
    if settings.measure == "comp":
        return {COMPLETENESS_FPS}
    return {COMPLETENESS_FPS, *([settings.even_fps] if settings.even_fps else [RUBRIC_FPS, ZOOM_FPS])}


def judge_video(brief: Brief, film: Film, settings: VlmSettings, ask: Ask) -> Judgement:
    """If any call fails, so does the judgement, and no call that depends on it is made."""
    votes, measure = range(settings.repeats), settings.measure
    tiers = [ask(brief.completeness(film.sampled(COMPLETENESS_FPS)), vote) for vote in votes if measure != "rub"]
    outcomes = [ask(brief.outcome(film.last, still=False), vote) for vote in votes if measure == "all"]
    beside: list[Future[Any]] = [*tiers, *outcomes]
    passes: list[dict[str, Any]] = [{} for _ in votes]
    if measure != "comp" and not (measure == "final" and median(one.tier for one in replies(tiers)) == 0):
        passes = [_Rubric(brief, film, settings, ask, vote).run(beside) for vote in votes]
    wait_for(beside)
    for found, tier in zip(passes, replies(tiers), strict=False):
        found |= {"tier": tier.tier, "completeness_reasoning": tier.reasoning}
    for found, outcome in zip(passes, replies(outcomes), strict=False):
        found |= {"last_frame": outcome.success, "last_frame_reasoning": outcome.reasoning}
    return Judgement(passes=[Pass(**found) for found in passes])


def judge_still(brief: Brief, film: Film, settings: VlmSettings, ask: Ask) -> Judgement:
    votes = replies([ask(brief.outcome(film.last, still=True), vote) for vote in range(settings.repeats)])
    return Judgement(passes=[Pass(last_frame=one.success, last_frame_reasoning=one.reasoning) for one in votes])


class _Rubric:
    def __init__(self, brief: Brief, film: Film, settings: VlmSettings, ask: Ask, vote: int) -> None:
        self._brief, self._film, self._settings, self._ask, self._vote = brief, film, settings, ask, vote

    def run(self, beside: Sequence[Future[Any]]) -> dict[str, Any]:
        """The rubric's part of a Pass. It goes past the first round only if the calls `beside` it succeed too."""
        brief, film, settings, ask, vote = self._brief, self._film, self._settings, self._ask, self._vote
        shots = grid(film.times, fps := settings.even_fps or RUBRIC_FPS)
        seen = self._look(1, fps, [shots], beside)
        if not settings.even_fps:
            nominated = {frame for window in seen for frame in window.frames_to_inspect_closely}
            seen += self._look(2, ZOOM_FPS, zoom(film.times, (shot.time for shot in shots if shot.frame in nominated)))
        counted = ask(brief.count(seen), vote).result()
        checklist = [
            Item(rule=brief.checklist[one.index - 1], **one.model_dump())
            for one in sorted(counted.checklist, key=lambda one: one.index)
        ]
        return {"windows": seen, "checklist": checklist, "overall_reasoning": counted.overall_reasoning}

    def _look(
        self, round_: int, fps: float, runs: Sequence[Sequence[Shot]], beside: Sequence[Future[Any]] = ()
    ) -> list[Window]:
        parts = [part for run in runs for part in (windows(run) if self._settings.windows else [run])]
        stretches, asked, seen = [[shot.frame for shot in part] for part in parts], [], []
        for number, frames in enumerate(stretches, 1):
            place = f"stretch {number} of {len(stretches)} of a video that lasts {self._film.times[-1]:.3f} s"
            asked.append(self._ask(self._brief.window(self._film.pictures(frames), fps, place), self._vote))
        wait_for([*beside, *asked])
        for frames, future in zip(stretches, asked, strict=True):
            reply = future.result()
            seen.append(
                Window(
                    round=round_,
                    fps=fps,
                    frames=frames,
                    times=[round(self._film.times[frame], 3) for frame in frames],
                    evaluations=[Comment(**one.model_dump()) for one in reply.evaluations],
                    frames_to_inspect_closely=kept_nominations(frames, reply.frames_to_inspect_closely),
                )
            )
        return seen
