"""Prompts that hold the solution."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mock_judge import write_task
from scripted import readings_of

import trajprobe
from trajprobe.probes.media import write_image
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.choice import SuiteChoice
from trajprobe.probes.suites.oracle import unaided
from trajprobe.probes.tasks import maze, pick_unique
from trajprobe.probes.tasks.canvas import LEVELS, MINI, WIDE

scenes = (st.integers(0, 10**6).map(np.random.default_rng), st.sampled_from(LEVELS), st.sampled_from([MINI, WIDE]))


@given(*scenes)
def test_a_mazes_solution_leads_to_its_goal_and_its_mistake_does_not(rng, level, canvas):
    scene = maze.generate(rng, level, canvas, "line")
    moves, walked = {way: move for move, way in maze.DIRECTIONS.items()}, [scene.route[0]]
    for way, count in re.findall(r"(up|down|left|right) (\d+)", scene.solution):
        for _ in range(int(count)):
            walked.append(tuple(np.add(walked[-1], moves[way])))
    assert walked == scene.route
    wrong = scene.mistaken().wrong_route
    assert wrong == maze.routes_from(scene.corridors, walked[0])[wrong[-1]]
    assert len(wrong) > 1 and walked[-1] not in wrong


@given(*scenes)
def test_the_odd_object_lies_where_its_solution_says(rng, level, canvas):
    scene = pick_unique.generate(rng, level, canvas, "line")
    x, y = np.rint((scene.items[0].centre - np.array([canvas.width, canvas.height]) / 2) / scene.spacing)
    row = {-1: "top", 0: "middle", 1: "bottom"}[y]
    column = {-2: "far left", -1: "left", 0: "centre", 1: "right", 2: "far right"}[x]
    assert scene.solution.endswith(f"{row} row, at the {column}.")


def test_only_the_prompt_the_source_and_the_suites_name_change():
    (_, plain), (name, told) = (SuiteChoice(tasks=["all"], limit=6, oracle=on).instances(MINI) for on in (False, True))
    assert name == "builtin/shaded+oracle"
    for one, other in zip(plain, told, strict=True):
        assert other.prompt == f"{one.prompt} {one.solution}" and other.source != one.source
        assert other.sample(0) == one.sample(0)
        assert unaided(unaided(other.record(None))) == one.record(None).model_copy(update={"source": other.source})


def test_a_folders_solutions_come_from_its_files_and_none_may_lack(tmp_path):
    (own := tmp_path / "own" / "task" / "first").mkdir(parents=True)
    write_image(own / "first_frame.png", np.zeros((8, 8, 3), np.uint8))
    (own / "prompt.txt").write_text("Go.")
    task = write_task(tmp_path / "bench", "gears")
    for suite, file, text, name in [
        ("own", own / "solution.txt", "To the left.", "custom+oracle"),
        ("bench", task / "_gt_desc_gears.json", json.dumps({"description": "To the left."}), "vgi-bench+oracle"),
    ]:
        choice = SuiteChoice(str(tmp_path / suite), oracle=True)
        with pytest.raises(ValueError, match=r"--oracle needs each instance's solution, and \w+/\w+ has none"):
            choice.instances(WIDE)
        file.write_text(text)
        found, (instance,) = choice.instances(WIDE)
        assert found == name and instance.prompt.endswith(". To the left.")


def test_an_oracle_run_pairs_with_a_plain_one_and_its_vlm_is_asked_the_same(cli, server, monkeypatch):
    study, asked = f"--limit 2 --steps 2 {server.options} --measure comp --out", []
    assert cli(study, "plain").code == 0
    asked.append({one.text for one in server.take()})
    instances = SuiteChoice.instances
    monkeypatch.setattr(
        SuiteChoice, "instances", lambda _, canvas: instances(SuiteChoice(limit=2, oracle=True), canvas)
    )
    assert "builtin/shaded+oracle" in cli(study, "plain").err
    assert cli(study, "told").code == 0
    assert asked == [{one.text for one in server.take()}]
    assert "The route" in trajprobe.load_run("told").sample_rows[0].instance.prompt
    assert "2 instances have one name in both" in " ".join(cli("compare plain told").out.split())

    run = RunFolder(Path("told"))
    timed = {place: one.seconds for place, one in readings_of(run).items()}
    assert len(timed) == 4 and all(timed.values())
    for log in Path("told/readings").iterdir():
        log.unlink()
    assert cli(study, "told").code == 0 and not server.requests
    assert timed == {place: one.seconds for place, one in readings_of(run).items()}  # a cached reply keeps its time
