"""`sliding_puzzle` and `sorting`: ground truth and readers. benchmarks/reader_tiles.py gives rates."""

from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from named_faults import charged, is_named
from planted import Damage
from planted_tiles import KINDS, TASKS, Case, stretched

from trajprobe.probes.labels import label_pair
from trajprobe.probes.media import read_frames
from trajprobe.probes.rules import check_rules, read_clip
from trajprobe.probes.tasks.blocks import COLOURS, Block, arranged
from trajprobe.probes.tasks.canvas import LEVELS, MINI, WIDE

SMALL = (426, 240)


def read(scene, frames):
    frames = list(frames)
    return read_clip(lambda: iter(frames), scene.rules, scene.frame(0))[0]


def read_ending(scene, last, sigma=0):
    """A clip of a wide scene that cuts to this picture, blurred by so many canvas pixels."""
    last = cv2.GaussianBlur(last, (0, 0), sigma) if sigma else last
    return read(scene, [scene.frame(0), last, last])


def check_moves(task, scene):
    """Judged by where the blocks are drawn, not by the generator's own list of moves."""
    stops = [scene.places(progress) for progress in np.linspace(0, 1, len(scene.way))]
    if task == "sliding_puzzle":
        steps = [np.sort(abs(after - before).ravel()) for before, after in pairwise(stops)]
        assert all(np.allclose(step[-2:], (0, scene.cell)) for step in steps)
        assert [tile for tile in scene.way[-1] if tile] == list(range(1, len(scene.blocks) + 1))
    else:
        lengths = np.array(scene.lengths)[np.argsort(stops[-1][:, 0])]
        assert (np.diff(lengths) * (1 if "from the shortest" in scene.prompt else -1) > 0).all()
    # Each block adds 1 to the pixels that it covers, as does the rim.
    masks = [Block(np.ones_like(block.keep), (block.keep[..., :1] == 0).astype(np.float32)) for block in scene.blocks]
    rim = (scene.board < 128).astype(np.uint8)
    assert all(arranged(rim, masks, scene.places(progress)).max() == 1 for progress in np.linspace(0, 1, 19))


@pytest.fixture(scope="module")
def puzzle():
    return TASKS["sliding_puzzle"].generate(np.random.default_rng(0), "lv2", WIDE, "shaded")


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(level=st.sampled_from(LEVELS), look=st.sampled_from(["shaded", "line"]), seed=st.integers(0, 9999))
def test_every_reference_is_legal_and_right_and_its_mistake_is_cleanly_wrong(task, level, look, seed):
    scene = TASKS[task].generate(np.random.default_rng(seed), level, MINI, look)
    check_moves(task, scene)
    times = np.linspace(0, 1, MINI.frames)
    solved, mistaken = (read(scene, map(one.frame, times)) for one in (scene, scene.mistaken()))
    assert (solved.state, solved.final, len(solved.violations)) == ("right", 1, len(scene.rubric) - 1)
    assert (mistaken.state, charged(mistaken)) == ("wrong", set())
    assert label_pair(read(scene, [scene.frame(0)] * 3), mistaken) == "wrong_to_wrong"


@pytest.mark.parametrize(("task", "fault"), KINDS)
def test_a_planted_fault_is_named(task, fault, tmp_path):
    case = Case(11, task, fault, SMALL, 13)
    clip = case.write(tmp_path / "clip.mp4", Damage(blur=0.05, drift=0.6, grain=2, crf=24))
    reading = read_clip(lambda: read_frames(clip), case.rules, case.first_frame)[0]
    assert reading.state == case.state
    assert is_named(case, reading)


@pytest.mark.parametrize("tile", [0, 6])
@pytest.mark.parametrize("factors", [(1, 0.6), (0.6, 1)])
def test_a_squashed_tile_is_caught_under_heavy_blur(puzzle, tile, factors):
    blocks = [stretched(block, *factors) if index == tile else block for index, block in enumerate(puzzle.blocks)]
    reading = read_ending(puzzle, arranged(puzzle.board, blocks, puzzle.places(0)), 0.15 * puzzle.cell)
    assert charged(reading) == {"morphed"}


@pytest.mark.parametrize("blur", [0.04, 0.06, 0.1, 0.15])
def test_blur_and_new_neighbours_do_not_change_a_tile(puzzle, blur):
    reading = read_ending(puzzle, puzzle.frame(1), blur * puzzle.cell)
    assert charged(reading) == {"jump"}
    assert ("blur may hide a changed number" in reading.evidence) == (blur >= 0.1)


@pytest.mark.parametrize(("tile", "label"), [(3, "8"), (5, "6"), (8, "9"), (1, "7"), (2, "")])
def test_a_renumbered_tile_is_caught(puzzle, tile, label):
    blocks, side = list(puzzle.blocks), 2 * round(0.45 * puzzle.cell)
    blocks[tile - 1] = Block.drawn(side, side, COLOURS[puzzle.colours[tile - 1]], puzzle.look, label)
    reading = read_ending(puzzle, arranged(puzzle.board, blocks, puzzle.places(0)), 0.03 * puzzle.cell)
    assert charged(reading) == {"morphed"}


def test_two_arrangements_with_the_same_gap_are_several():
    case = Case(900057, "sliding_puzzle", "ghost")
    assert case.scene.way[-1].index(0) == case.rival.way[-1].index(0)
    assert read_ending(case.scene, case.frame(1)).state == "several"


def test_a_faint_copy_that_touches_its_tile_is_several():
    case = Case(1007, "sliding_puzzle", "ghost")
    assert read_ending(case.scene, case.frame(1), 0.13 * case.unit).state == "several"


def test_a_bar_of_another_length_is_a_violation_and_the_same_answer():
    scene = TASKS["sorting"].generate(np.random.default_rng(0), "lv1", WIDE, "line")
    slight, plain = (
        read_ending(
            scene, arranged(scene.board, [stretched(scene.blocks[0], 1, f), *scene.blocks[1:]], scene.places(0))
        )
        for f in (0.97, 0.6)
    )
    assert (charged(slight), charged(plain), label_pair(slight, plain)) == (set(), {"morphed"}, "stable")


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("sliding_puzzle", lambda rules: {"goal": rules.start}, "the same"),
        ("sliding_puzzle", lambda rules: {"goal": rules.goal[:1]}, "number of rows"),
        ("sliding_puzzle", lambda rules: {"board": rules.board[::-1]}, "left, top, right, bottom"),
        ("sorting", lambda rules: {"order": sorted(rules.order)}, "in order already"),
        ("sorting", lambda rules: {"order": [(0.5, 0.3), *rules.order]}, "nothing but the table"),
        ("sorting", lambda rules: {"order": rules.order * 2}, "too alike"),
    ],
)
def test_rules_that_do_not_fit_are_refused(task, change, message):
    scene = TASKS[task].generate(np.random.default_rng(0), "lv1", MINI, "line")
    with pytest.raises(ValueError, match=message):
        check_rules(scene.frame(0), type(scene.rules)(**scene.rules.model_dump() | change(scene.rules)))
