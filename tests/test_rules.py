"""The rule rater on planted faults and on mazes unlike the built-in ones. benchmarks/reader.py gives rates."""

import json
from itertools import groupby, pairwise

import cv2
import numpy as np
import pytest
from planted import KINDS, Case, Damage

from trajprobe.probes.labels import label_pair
from trajprobe.probes.media import read_frames, read_image, write_video
from trajprobe.probes.rules import read_clip, reader_for
from trajprobe.probes.rules.regions import median, walk
from trajprobe.probes.task_rules import MazeRules, PickRules
from trajprobe.probes.tasks.canvas import stroke

SOFT = Damage(blur=0.1, drift=0.8, grain=3, crf=28, pace=0.7)
VIOLATIONS = {"wall": "wall_crossing", "jump": "jump", "gap": "jump", "vanish": "vanished", "redraw": "scene_changed"}


def read(case, path, damage):
    case.write(path, damage)
    return read_clip(lambda: read_frames(path), case.rules, case.first_frame)[0]


@pytest.mark.parametrize(("form", "fault"), KINDS)
def test_a_planted_fault_reads_the_same_sharp_and_soft(form, fault, tmp_path):
    case = Case(KINDS.index((form, fault)), form, fault)
    sharp, soft = (read(case, tmp_path / "clip.mp4", damage) for damage in (Damage(), SOFT))
    assert sharp.state == soft.state == case.state
    assert label_pair(sharp, soft) == ("stable" if case.state in ("right", "wrong") else "unreadable")
    assert (sharp.final == 1) == (fault == "none")
    if fault in VIOLATIONS:
        assert {kind for kind, count in sharp.violations.items() if count} >= {VIOLATIONS[fault]}
    if fault in ("still", "jump", "noise"):
        assert sharp.final == soft.final == 0


@pytest.mark.parametrize("form", ["agent", "line"])
def test_another_wrong_route_is_another_answer(form, tmp_path):
    short, astray = (read(Case(5, form, fault), tmp_path / "clip.mp4", SOFT) for fault in ("short", "dead_end"))
    assert label_pair(short, astray) == "wrong_to_wrong"


def flicker(case, opacity, draw):
    """The case's right solution, with something more drawn at this opacity."""
    frames = [case.frame(progress) for progress in np.linspace(0, 1, 17)]
    frames[1:] = [cv2.addWeighted(frame, 1 - opacity, draw(frame), opacity, 0) for frame in frames[1:]]
    return read_clip(lambda: iter(frames), case.rules)[0]


@pytest.mark.parametrize("extra", ["stroke", "ring", "ring around nothing"])
def test_a_fading_mark_passes_through_several_and_is_never_a_correction(extra):
    case = Case(5, "line" if extra == "stroke" else "pick", "none")

    def draw(image):
        if extra == "stroke":
            stroke(image := image.copy(), case.scene.centres(case.rival[-3:]), RED, 0.3 * case.scene.tile)
            return image
        return case.scene.put_ring(image, case.scene.items[1].centre if extra == "ring" else np.array([60, 60]), 1)

    states = [flicker(case, opacity, draw).state for opacity in np.linspace(1, 0, 11)]
    assert [state for state, _ in groupby(states)] == ["wrong", "several", "right"]


def test_two_pale_rings_are_several_however_broad():
    scene = Case(5, "pick", "none").scene
    marked = scene.board.copy()
    for item in scene.items[:2]:
        cv2.circle(marked, item.centre.astype(int).tolist(), 92, RED, 20)
    frames = [scene.board, cv2.addWeighted(scene.board, 0.45, marked, 0.55, 0)]
    assert read_clip(lambda: iter(frames), scene.rules)[0].state == "several"


def draw_maze(floor, wall, goal, *, thin=False, ruled=None, gates=False):
    """Three by three rooms of 80 pixels. The route runs down the left, along the bottom and up to the top right."""
    image = np.full((400, 400, 3), floor, np.uint8)
    for at in range(80, 321, 40) if ruled else []:
        cv2.line(image, (at, 80), (at, 320), ruled, 2)
        cv2.line(image, (80, at), (320, at), ruled, 2)
    for ends in [
        (80, 80, 320, 80),
        (80, 320, 320, 320),
        (80, 80, 80, 320),
        (320, 80, 320, 320),
        (160, 80, 160, 240),
        (240, 80, 240, 240),
    ]:
        cv2.line(image, ends[:2], ends[2:], wall, 3 if thin else 24)
    for x in (120, 280) if gates else []:
        cv2.rectangle(image, (x - 25, 60), (x + 25, 95), floor, -1)
    cv2.rectangle(image, (265, 105), (295, 135), goal, -1)
    return image


def along(corners):
    return np.vstack([np.linspace(a, b, 12) for a, b in pairwise(corners)]).astype(int).tolist()


def roll(board, agent, corners):
    return [cv2.circle(board.copy(), place, 15, agent, -1, cv2.LINE_AA) for place in along(corners)]


WHITE, BLACK, RED, GREEN = (255, 255, 255), (0, 0, 0), (230, 20, 20), (0, 170, 0)
LEGAL = [(120, 120), (120, 280), (280, 280), (280, 120)]


@pytest.mark.parametrize(
    ("floor", "wall", "agent", "goal", "style"),
    [
        (WHITE, BLACK, RED, GREEN, {"thin": True}),
        (BLACK, WHITE, (255, 220, 0), (0, 80, 255), {}),
        ((30, 30, 60), (40, 80, 255), (255, 220, 0), RED, {"thin": True}),
        (WHITE, (170, 215, 230), (0, 0, 255), GREEN, {"ruled": (60, 60, 60)}),
        (WHITE, BLACK, RED, GREEN, {"thin": True, "ruled": (190, 190, 190)}),
        (WHITE, BLACK, RED, RED, {}),
        (WHITE, (150, 90, 40), (128, 128, 128), GREEN, {}),
        (WHITE, BLACK, (128, 128, 128), GREEN, {}),
        (WHITE, BLACK, RED, GREEN, {"thin": True, "gates": True}),
    ],
)
def test_mazes_in_other_styles(floor, wall, agent, goal, style):
    board, rules = draw_maze(floor, wall, goal, **style), MazeRules(agent=agent, goal=goal, floor=floor)

    def state(corners):
        return read_clip(lambda: iter(roll(board, agent, corners)), rules)[0].state

    assert state(LEGAL) == "right"
    assert state(LEGAL[:3]) == "wrong"
    assert state([*LEGAL, LEGAL[2]]) == "wrong"  # leaves the goal again
    assert state([LEGAL[0], (200, 120), LEGAL[3]]) == "wrong"
    assert state([LEGAL[0], (120, 200), (200, 200), (200, 280), *LEGAL[2:]]) == "wrong"
    assert state([LEGAL[0], (120, 40), (280, 40), LEGAL[3]]) == "wrong"  # round the outside


def state_of(frames, rules=None):
    return read_clip(lambda: iter(frames), rules or MazeRules(agent=RED, goal=GREEN, floor=WHITE))[0].state


@pytest.mark.parametrize(("colour", "width"), [(RED, 4), (RED, 12), (RED, 26), ((250, 170, 170), 12), (BLACK, 6)])
def test_a_trail_neither_fails_a_legal_route_nor_hides_a_crossing(colour, width):
    def with_trail(corners):
        board, frames, places = draw_maze(WHITE, BLACK, GREEN, thin=True), [], along(corners)
        for before, place in zip([places[0], *places], places, strict=False):
            frames.append(cv2.circle(cv2.line(board, before, place, colour, width).copy(), place, 15, RED, -1))
        return frames

    assert state_of(with_trail(LEGAL)) == "right"
    assert state_of(with_trail([LEGAL[0], (120, 160), (280, 160), LEGAL[3]])) == "wrong"


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: cv2.line(frame, (160, 86), (160, 156), WHITE, 7),
        lambda frame: cv2.line(frame, (160, 160), (240, 160), BLACK, 3),
        lambda frame: cv2.line(frame, (80, 160), (160, 160), BLACK, 3),
        lambda frame: cv2.circle(frame, (760, 200), 15, RED, -1),
        lambda frame: cv2.circle(frame, (200, 120), 6, RED, -1),
    ],
    ids=["wall erased", "wall added", "wall added behind the agent", "twin in the margin", "small twin"],
)
def test_a_small_change_beside_a_legal_route_is_wrong(change):
    board = cv2.copyMakeBorder(draw_maze(WHITE, BLACK, GREEN, thin=True), 0, 0, 0, 400, cv2.BORDER_REPLICATE)
    frames = roll(board, RED, LEGAL)
    assert state_of(frames) == "right"
    assert state_of(frames[:18] + [change(frame) for frame in frames[18:]]) == "wrong"


@pytest.mark.parametrize("form", ["agent", "pick"])
@pytest.mark.parametrize(("shift", "zoom", "passes"), [(14, 0, True), (0, 0.03, True), (120, 0, False)])
def test_a_slight_camera_movement_is_undone_and_a_large_one_is_not(form, shift, zoom, passes):
    case, frames = Case(3, form, "none"), []
    for progress in np.linspace(0, 1, case.frames):
        warp = cv2.getRotationMatrix2D((640, 360), 0, 1 + zoom * progress)
        warp[0, 2] += shift * progress
        frames.append(cv2.warpAffine(case.frame(progress), warp, (1280, 720), borderMode=cv2.BORDER_REPLICATE))
    assert (state_of(frames, case.rules) == "right") == passes


def test_an_object_that_swells_is_crossed_out_or_goes_for_a_while_is_not_passed():
    case = Case(3, "pick", "none")
    target, other = (item.centre.astype(int) for item in case.scene.items[:2])
    frames, colour = [case.frame(progress) for progress in np.linspace(0, 1, 17)], case.frame(0)[target[1], target[0]]
    swollen = [cv2.circle(frames[0].copy(), target.tolist(), 5 * t, colour.tolist(), -1) for t in range(17)]
    crossed = cv2.drawMarker(frames[-1].copy(), other.tolist(), RED, cv2.MARKER_TILTED_CROSS, 50, 8)
    gone = [cv2.circle(frame.copy(), other.tolist(), 70, frame[20, 640].tolist(), -1) for frame in frames[3:12]]
    assert state_of(frames, case.rules) == "right"
    for clip in (swollen, [*frames, crossed], frames[:3] + gone + frames[12:]):
        assert state_of(clip, case.rules) == "wrong"


def test_a_maze_without_a_route_is_an_error_not_a_pass():
    board = cv2.line(draw_maze(WHITE, BLACK, GREEN, thin=True), (240, 200), (320, 200), BLACK, 3)
    with pytest.raises(ValueError, match="no route"):
        read_clip(lambda: iter(roll(board, RED, LEGAL)), MazeRules(agent=RED, goal=GREEN, floor=WHITE))


def test_an_agent_that_fades_to_haze_is_unreadable():
    board = draw_maze(WHITE, BLACK, GREEN)
    frames = roll(board, RED, LEGAL)
    frames[8:] = [np.mean(frames[8:], axis=0).astype(np.uint8) // 2 + board // 2] * 28
    assert read_clip(lambda: iter(frames), MazeRules(agent=RED, goal=GREEN, floor=WHITE))[0].state == "unreadable"


@pytest.mark.parametrize("rules", [MazeRules(agent=RED, goal=GREEN, floor=WHITE), PickRules(target=(0.5, 0.5))])
@pytest.mark.parametrize("spread", [0, 20, 128])
def test_noise_or_blank_from_the_first_frame_is_unreadable(rules, spread):
    frames = np.random.default_rng(0).integers(128 - spread, 128 + max(spread, 1), (9, 120, 160, 3), dtype=np.uint8)
    assert read_clip(lambda: iter(frames), rules)[0].state == "unreadable"


def test_read_prints_json_and_draws_its_evidence(cli, tmp_path):
    write_video(
        tmp_path / "my clip.mp4", roll(draw_maze(WHITE, BLACK, GREEN), RED, [LEGAL[0], (200, 120), LEGAL[3]]), 16
    )
    done = cli("read 'my clip.mp4' --task maze --agent red --goal 00aa00 --floor 255,255,255 --json --overlay seen.png")
    reading = json.loads(done.out)
    assert (reading["state"], reading["violations"]["wall_crossing"]) == ("wrong", 2)
    assert (reading["comp"], reading["rub"], reading["final"]) == (1, 0.8667, 0.8667)
    assert (read_image(tmp_path / "seen.png") == (240, 228, 66)).all(axis=2).any()
    assert "wall_crossing 2" in cli("read 'my clip.mp4' --agent red --goal green --floor white").out
    assert "no goal of the colour #0000ff" in cli("read 'my clip.mp4' --agent red --goal blue --floor white").err
    assert "--floor" in cli("read 'my clip.mp4' --agent red --goal green").err
    assert "--agent: 'rouge' is not a colour" in cli("read 'my clip.mp4' --agent rouge --goal green --floor white").err


def test_read_takes_a_pick_clip(cli, tmp_path):
    case = Case(0, "pick", "none")
    case.write(tmp_path / "clip.mp4", Damage())
    x, y = case.rules.target
    assert json.loads(cli(f"read clip.mp4 --task pick_unique --target {x},{y} --json").out)["state"] == "right"
    assert "on no object" in cli("read clip.mp4 --task pick_unique --target 0,0").err


@pytest.mark.parametrize("form", ["agent", "line", "pick"])
def test_a_reader_keeps_nothing_of_the_clips_it_has_read(form, tmp_path):
    case = Case(5, form, "redraw" if form != "line" else "gap")
    reader = reader_for(case.first_frame, case.rules)
    for damage in (SOFT, Damage(), SOFT):
        alone = read(case, tmp_path / "clip.mp4", damage)
        assert reader.read(lambda: read_frames(tmp_path / "clip.mp4"))[0] == alone


@pytest.mark.parametrize("start", [5, 6])
@pytest.mark.parametrize(("frames", "spells"), [(1, 0), (2, 1), (3, 1)])
def test_a_change_of_scene_counts_once_it_lasts_two_frames(start, frames, spells):
    case = Case(5, "agent", "none")
    clip = [case.frame(progress) for progress in np.linspace(0, 1, 33)]
    place = case.scene.centres(case.rival[-1:])[0].astype(int).tolist()
    for t in range(start, start + frames):
        clip[t] = cv2.circle(clip[t].copy(), place, case.scene.tile // 2, (30, 60, 230), -1)
    assert read_clip(lambda: iter(clip), case.rules)[0].violations["scene_changed"] == spells


@pytest.mark.parametrize("shape", [(1,), (2,), (47,), (3, 4096)])
def test_the_median_is_numpys(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    assert np.array_equal(median(values), np.median(values, axis=-1))


def test_a_walk_goes_round_walls_and_not_across_corners():
    allowed = np.array([[1, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]], bool)
    sources = np.array([[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], bool)
    never = np.inf
    assert walk(allowed, sources).tolist() == [[0, never, 4, never], [1, 2, 3, never], [never] * 4]
