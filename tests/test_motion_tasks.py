"""`clock_running` and `remove_obstacle`: ground truth and readers. benchmarks/reader_motion.py gives rates."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from named_faults import charged
from planted import Damage
from planted_motion import CASES, KINDS

from trajprobe.probes.labels import label_pair
from trajprobe.probes.media import read_frames
from trajprobe.probes.rules.clock_running import ClockReader, ClockRules
from trajprobe.probes.rules.remove_obstacle import ObstacleReader, ObstacleRules
from trajprobe.probes.tasks import clock_running, remove_obstacle
from trajprobe.probes.tasks.canvas import LEVELS, MINI, WIDE, is_held_out

TASKS = {"clock": clock_running, "obstacle": remove_obstacle}
READERS = {"clock": ClockReader, "obstacle": ObstacleReader}
SOFT = Damage(blur=0.1, drift=0.8, grain=3, crf=28, pace=0.75)


def draw(form, level="lv2", canvas=MINI, look="shaded", seed=0):
    return TASKS[form].generate(np.random.default_rng(seed), level, canvas, look)


def read(form, scene, frames):
    frames = list(frames)
    return READERS[form](scene.frame(0), scene.rules).read(lambda: iter(frames))[0]


def play(scene, count=MINI.frames):
    return map(scene.frame, np.linspace(0, 1, count))


def check_scene(form, scene):
    count = scene.canvas.frames
    solved, mistaken = (read(form, scene, play(one, count)) for one in (scene, scene.mistaken()))
    still = read(form, scene, [scene.frame(0)] * 9)
    assert (solved.state, solved.final, still.state, still.final) == ("right", 1, "wrong", 0)
    assert (mistaken.state, mistaken.rub, label_pair(still, mistaken)) == ("wrong", 1, "wrong_to_wrong")
    assert np.array_equal(scene.mistaken().frame(0), scene.frame(0))
    assert len(solved.violations) == len(scene.rubric) - 1
    assert type(scene.rules).model_validate_json(scene.rules.model_dump_json()) == scene.rules


@settings(max_examples=15, deadline=None)
@given(st.sampled_from(list(TASKS)), st.sampled_from(LEVELS), st.sampled_from(["shaded", "line"]), st.integers(0, 9999))
def test_a_mini_reference_is_right_and_its_mistake_is_cleanly_wrong(form, level, look, seed):
    check_scene(form, draw(form, level, MINI, look, seed))


@pytest.mark.parametrize("form", TASKS)
@pytest.mark.parametrize(("level", "look"), [("lv1", "line"), ("lv3", "shaded")])
def test_so_are_wide_ones(form, level, look):
    check_scene(form, draw(form, level, WIDE, look))


@pytest.mark.parametrize("form", TASKS)
@pytest.mark.parametrize("canvas", [WIDE, MINI])
def test_each_level_has_enough_held_out_puzzles(form, canvas):
    for level in LEVELS:
        rng, layouts = np.random.default_rng(0), set()
        for _ in range(2000):
            if is_held_out(scene := TASKS[form].generate(rng, level, canvas, "line")):
                layouts.add(scene.layout)
            if len(layouts) == 20:
                break
        assert len(layouts) == 20


@pytest.mark.parametrize(("form", "fault"), KINDS)
def test_a_planted_fault_is_named_in_a_soft_clip(form, fault, tmp_path):
    case = CASES[form](KINDS.index((form, fault)), fault, size=(426, 240), frames=21)
    clip = case.write(tmp_path / "clip.mp4", replace(SOFT, pace=1))
    reading, overlay = READERS[form](case.first_frame, case.rules).read(lambda: read_frames(clip))
    assert reading.state == case.state
    assert case.violation in charged(reading) if case.violation else not charged(reading)
    assert (reading.final == 1) == (case.state == "right")
    assert reading.final == 0 or fault not in ("still", "jump", "noise")
    assert overlay.shape == (252, 448, 3)


@pytest.mark.parametrize(("form", "fault"), [("clock", "short"), ("obstacle", "other")])
def test_blur_speed_and_size_do_not_change_an_answer(form, fault, tmp_path):
    readings = []
    for size, frames, damage in [((832, 468), 17, Damage()), ((426, 240), 33, SOFT)]:
        case = CASES[form](1, fault, size, frames)
        clip = case.write(tmp_path / "clip.mp4", damage)
        readings.append(READERS[form](case.first_frame, case.rules).read(lambda clip=clip: read_frames(clip))[0])
    assert [reading.state for reading in readings] == ["wrong", "wrong"]
    assert label_pair(*readings) == "stable"


def test_a_clock_answer_counts_whole_turns_and_survives_a_rounding_edge():
    scene = draw("clock", "lv1")
    low, high, later, turn = (read("clock", scene, play(replace(scene, played=m), 17)) for m in (42, 43, 48, 102))
    assert (low.answer, high.answer, turn.answer) == (["+40min"], ["+45min"], ["+100min"])
    assert [label_pair(low, other) for other in (high, later, turn)] == ["stable", "wrong_to_wrong", "wrong_to_wrong"]


def test_a_clock_that_jumps_by_a_whole_hour_is_caught_by_its_hour_hand():
    scene = replace(draw("clock"), minutes=60, played=60)
    reading = read("clock", scene, map(scene.frame, [0] * 5 + [1] * 4))
    assert (reading.answer, charged(reading), reading.final) == (["+60min"], {"jump"}, 0)


@pytest.mark.parametrize("form", TASKS)
def test_a_long_clip_with_motion_blur_is_right(form):
    scene = draw(form)
    frames = np.array(list(play(scene, 124)), np.float32)
    assert read(form, scene, (frames[t : t + 4].mean(0).astype(np.uint8) for t in range(121))).final == 1


def dropped(scene, block, bounce=0.0):
    """Where a ball goes under gravity once this block has moved, by steps that owe nothing to the scene's own path."""
    solids = scene.walls + [scene.shifted(index, index == block) for index in range(len(scene.blocks))]
    starts = np.vstack(solids)
    sides = np.vstack([np.roll(solid, -1, axis=0) for solid in solids]) - starts
    place, speed, course = scene.path(0)[0], np.zeros(2), []
    for _ in range(900):
        speed = 0.997 * speed + (0, 0.0025)
        place = place + speed
        along = np.clip(((place - starts) * sides).sum(1) / (sides**2).sum(1), 0, 1)
        offsets = place - starts - along[:, None] * sides
        away = offsets[(offsets**2).sum(1).argmin()]
        if (gap := np.hypot(*away)) < 0.5:
            normal = away / gap
            place, speed = place + (0.5 - gap) * normal, speed - (1 + bounce) * min(speed @ normal, 0) * normal
        course.append(place)
    return np.array(course)


@pytest.mark.parametrize("level", LEVELS)
def test_by_simulated_gravity_only_the_obstacle_leads_to_the_goal_and_that_clip_is_right(level):
    scene = draw("obstacle", level, seed=3)
    courses = [dropped(scene, block, bounce=0.2) for block in range(len(scene.blocks))]
    assert [int(course[-1, 0] // 2) for course in courses[:2]] == [scene.bin(0), scene.bin(1)]
    assert all(np.allclose(course[-1], course[0], atol=0.1) for course in courses[2:])
    assert scene.bin(0) != scene.bin(1)
    blocks = [scene.shifted(index, index == scene.key) for index in range(len(scene.blocks))]
    fall = [scene.put_things(scene.board, blocks, [place]) for place in courses[scene.key][::12]]
    assert read("obstacle", scene, [*map(scene.frame, np.linspace(0, 0.17, 6)), *fall]).final == 1


def test_a_ball_that_flies_defies_gravity():
    scene = draw("obstacle", "lv1", WIDE)
    start = scene.path(0)[0]
    up = [start, (start[0], 0.7), (start[0] - 6 * scene.first.way, 0.7)]
    frames = [
        scene.put_things(scene.board, scene.blocks, [remove_obstacle.rolled(np.array(up), p)])
        for p in np.linspace(0, 1, 17)
    ]
    assert "defies_gravity" in charged(read("obstacle", scene, frames))


def test_a_first_frame_that_does_not_fit_the_rules_is_refused():
    clock, run = draw("clock"), draw("obstacle")
    for reader, scene, change, message in [
        (ClockReader, clock, {"hour_hand": "black"}, "two different hues"),
        (ClockReader, clock, {"hour_hand": "green"}, "no hour hand"),
        (ClockReader, clock, {"centre": (0.1, 0.5)}, "inside the picture"),
        (ObstacleReader, run, {"decoys": []}, "in no box"),
        (ObstacleReader, run, {"obstacle": (0, 0, 0.05, 0.05)}, "holds no block"),
        (ObstacleReader, run, {"goal": (0, 0, 1, 1)}, "in the goal from the start"),
    ]:
        with pytest.raises(ValueError, match=message):
            reader(scene.frame(0), type(scene.rules)(**scene.rules.model_dump() | change))
    for form, scene in (("clock", clock), ("obstacle", run)):
        with pytest.raises(ValueError, match="the first frame shows no"):
            READERS[form](np.full_like(scene.frame(0), 200), scene.rules)
    with pytest.raises(ValueError, match="left, top, right, bottom"):
        ObstacleRules(obstacle=(0.5, 0, 0.2, 1), goal=(0, 0, 1, 1), ball="red", block="blue")


def test_a_tinted_wall_that_goes_is_not_taken_for_a_blocks_ink():
    scene = draw("obstacle", "lv1", WIDE, "line")
    frames = [np.where(frame.max(2, keepdims=True) < 40, np.uint8([60, 60, 0]), frame) for frame in play(scene, 17)]
    bare = replace(scene)
    del bare.walls[0 if scene.bin(scene.key) > 4 else 10]
    gone = (bare.board != scene.board).any(2, keepdims=True)
    frames[8:] = [np.where(gone, bare.board, frame) for frame in frames[8:]]
    assert charged(ObstacleReader(frames[0], scene.rules).read(lambda: iter(frames))[0]) == {"scene_changed"}


def test_rules_written_by_eye_will_do():
    scene = draw("clock")
    rules = ClockRules(minutes=scene.minutes, centre=(0.5, 0.5), radius=0.47, hour_hand="blue", minute_hand="red")
    frames = [cv2.resize(frame, (300, 300)) for frame in play(scene)]
    assert ClockReader(frames[0], rules).read(lambda: iter(frames))[0].final == 1


@pytest.mark.parametrize("form", TASKS)
def test_a_dissolve_into_the_answer_is_several_and_scores_nothing(form):
    scene = draw(form)
    first, last = scene.frame(0), scene.frame(1)
    reading = read(form, scene, (cv2.addWeighted(first, 1 - share, last, share, 0) for share in np.linspace(0, 1, 33)))
    assert (reading.state, reading.final) == ("several", 0)


@pytest.mark.parametrize("form", TASKS)
def test_a_slight_zoom_is_no_change_of_scene(form):
    scene = draw(form, "lv1", WIDE, "line")
    zooms = [cv2.getRotationMatrix2D((600, 300), 0, scale) for scale in np.linspace(1, 1.02, 17)]
    frames = zip(play(scene, 17), zooms, strict=True)
    zoomed = [cv2.warpAffine(frame, zoom, (1280, 720), borderMode=cv2.BORDER_REPLICATE) for frame, zoom in frames]
    assert read(form, scene, zoomed).final == 1
