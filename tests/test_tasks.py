from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajprobe.probes.records import InstanceRecord
from trajprobe.probes.rules import read_clip
from trajprobe.probes.suites.builtin import builtin_instance, builtin_suite
from trajprobe.probes.task_registry import DEFAULT_TASKS, TASKS
from trajprobe.probes.task_rules import own_rules
from trajprobe.probes.tasks import draw_scene, maze, pick_unique
from trajprobe.probes.tasks.canvas import LEVELS, MINI, WIDE

scenes = (st.integers(0, 10**6).map(np.random.default_rng), st.sampled_from(LEVELS), st.sampled_from([MINI, WIDE]))


@given(*scenes)
def test_a_maze_has_one_route_of_its_levels_length(rng, level, canvas):
    scene = maze.generate(rng, level, canvas, "line")
    rows, columns, shortest, longest = maze.SIZES[canvas.name][level]
    assert len(maze.routes_from(scene.corridors, scene.route[0])) == scene.corridors.sum() == 2 * rows * columns - 1
    assert shortest <= len(scene.route) // 2 <= longest


@given(*scenes)
def test_exactly_one_object_has_a_feature_of_its_own(rng, level, canvas):
    scene = pick_unique.generate(rng, level, canvas, "line")
    shapes, colours = (Counter(getattr(item, name) for item in scene.items) for name in ("shape", "colour"))
    unique = [item for item in scene.items if 1 in (shapes[item.shape], colours[item.colour])]
    assert [item.place for item in unique] == [scene.items[0].place]


def test_the_suite_is_balanced_seeded_and_grows_at_its_end():
    suite = builtin_suite(MINI, "shaded", 117)
    assert sorted(Counter((one.task, one.level) for one in suite).values()) == [19, 19, 19, 20, 20, 20]
    assert len({one.first_frame().tobytes() for one in suite}) == 117
    assert [one.source for one in builtin_suite(MINI, "shaded", 9)] == [one.source for one in suite[:9]]


def test_an_instance_is_made_again_from_its_name():
    one = builtin_suite(MINI, "line", 9)[-1]
    assert builtin_instance(one.task, one.level, one.name, MINI, "line").source == one.source
    for task, name in [("maze", "maze_lv1_1"), ("maze", "maze_lv2_001"), ("maze", "maze_lv1_0001"), ("x", "x_lv1_001")]:
        with pytest.raises(ValueError, match="not an instance of the built-in suite"):
            builtin_instance(task, "lv1", name, MINI, "line")


@pytest.mark.parametrize("task", TASKS)
def test_every_tasks_rules_come_back_from_a_run_and_fit_its_reader(task):
    (instance,) = builtin_suite(WIDE, "line", 1, [task])
    record = instance.record(None)
    stored = InstanceRecord.parse(record.to_bytes(), "instance.json")
    assert stored == record
    assert type(own_rules(stored.rules)) is TASKS[task].part("rules")
    assert read_clip(instance.reference, stored.rules, instance.first_frame())[0].state == "right"
    assert instance.solution and instance.mistake


def test_training_and_suites_share_no_layout():
    def layouts(held_out):
        rng = np.random.default_rng(0)
        return {draw_scene(rng, task, "lv1", MINI, "line", held_out=held_out).layout for task in DEFAULT_TASKS * 40}

    assert not layouts(True) & layouts(False)


@pytest.mark.parametrize("look", ["shaded", "line"])
@pytest.mark.parametrize(("canvas", "count"), [(MINI, 60), (WIDE, 6)])
def test_every_reference_is_a_strict_success_and_every_still_scores_nothing(canvas, count, look):
    for instance in builtin_suite(canvas, look, count):
        first = instance.first_frame()
        assert first.shape == (canvas.height, canvas.width, 3)
        solved, _ = read_clip(instance.reference, instance.rules, first)
        still, _ = read_clip(lambda first=first: iter([first] * 9), instance.rules, first)
        assert (solved.state, solved.final, still.state, still.final) == ("right", 1, "wrong", 0), instance.name
        mistaken, _ = read_clip(instance.mistake, instance.rules, first)
        assert (mistaken.state, mistaken.rub) == ("wrong", 1), instance.name
        assert mistaken.answer not in (solved.answer, still.answer)
        assert np.array_equal(next(iter(instance.mistake())), first)
        assert len(solved.violations) == len(instance.rubric) - 1
