"""VGI-Bench's layout, its rubric files, and the choice of instances."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
from clips import coded
from hypothesis import given
from hypothesis import strategies as st
from mock_judge import write_task

import trajprobe
from trajprobe.probes.files import file_digest
from trajprobe.probes.media import write_image
from trajprobe.probes.suites.choice import SuiteChoice
from trajprobe.probes.suites.instance import Entry
from trajprobe.probes.suites.selection import balanced
from trajprobe.probes.suites.vgi_tasks import DOMAINS, SKILLS, WINDOWS_SEE

LEVELS = ("lv1", "lv2", "lv3")
SHAPES = {
    "sorting": [
        {"rubric": ["dropped: it has no id"]},
        {"id": "sorting_lv1_001", "rubric": ["Overall Task：Sort one.", " Own rule. ", ""]},
        {"id": "sorting_default", "rubric": ["Sort any.", "Rule A.", "Rule B."]},
    ],
    "gears": {"rubric": ["overall task - Turn.", "Teeth mesh.", "Axles hold.", "No slip."], "answer": "unseen"},
    "untie_knot": {"untie_knot_001": {"rubric": ["Untie it."]}, "other": {"rubric": ["Not this.", "Nor this."]}},
}


def load(root, **options):
    return {entry.name: entry.load() for entry in SuiteChoice(str(root), **options).listing().chosen}


def test_all_three_rubric_shapes_go_from_capture_to_table_7_in_one_command(cli, server, tiny_weights):
    for task, rubric in SHAPES.items():
        write_task(Path("data/bench_data"), task, rubric, LEVELS[:2])

    def script(request):
        if request.kind == "state":
            return {"state": "right" if "Task: gears" in request.text else "wrong"}
        if request.kind == "count" and "Teeth mesh" in request.text:
            return {"checklist": [{"index": n, "n_violations": n - 1} for n in (1, 2, 3)]}
        return {"tier": {"tier": 1}, "same": {"same_answer": False}}.get(request.kind)

    server.script = script
    study = "--model wan2.2 --steps 40 --size 96x64 --frames 5 --suite data --out run --device cpu --weights"
    command = (study, tiny_weights("wan2.2"), server.options)
    counted = cli(*command, "--dry-run").err
    assert not Path("run").exists() and not server.requests
    done = cli(*command)
    run, asked = trajprobe.load_run("run"), server.take()
    assert done.code == 0, done.err
    least, most = map(int, re.search(r"(\d+) calls .* or (\d+) with", counted).groups())
    assert least <= len(asked) - 1 <= most  # one call checks the server before the model is loaded
    assert len(run.pairs) == 36 and set(run.pairs[run.pairs.task == "gears"].label) == {"stable"}
    assert "wrong_to_wrong" in set(run.pairs[run.pairs.task == "sorting"].label)
    scores = pd.read_csv("run/scores.csv").set_index("task").loc["gears", ["comp", "rub", "final"]]
    assert scores.values.tolist() == [[0.5, 0.6111, 0.3055]] * 2
    goals = {re.search(r"Goal: (.*?)\n\n", one.text, re.DOTALL)[1] for one in asked if one.kind == "count"}
    assert goals == {
        "Sort one.\nChecklist:\n1. Own rule.",
        "Sort any.\nChecklist:\n1. Rule A.\n2. Rule B.",
        "Turn.\nChecklist:\n1. Teeth mesh.\n2. Axles hold.\n3. No slip.",
        "Untie it.\nChecklist:\n1. Untie it.",
    }
    assert not any("unseen" in one.text or "wan2.2" in one.text for one in asked)
    assert all(words in done.out for words in ("Table 7", "36 pairs", "spatiotemporal_dynamics", "Comp.", "Rub."))
    assert cli(*command).code == 0 and not server.requests

    assert cli("export run official").code == 0
    exported = Path("official/wan2_2/gears/wan2_2_gears_lv2_001.mp4")
    assert file_digest(exported) == file_digest(Path("run/clips/gears/gears_lv2_001/seed0/step_40.mp4"))
    assert cli("score official --suite data --out again", server.options).code == 0
    assert sorted(trajprobe.load_run("again").scores.final) == sorted(run.scores.final)
    exported.write_bytes(b"another video")
    assert "is another video" in cli("export run official").err and exported.read_bytes() == b"another video"


def test_the_hub_is_asked_for_the_instances_only(cli, monkeypatch, tmp_path):
    write_task(tmp_path / "commit" / "bench_data", "gears", levels=LEVELS)
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *a, **k: asked.append((a, k)) or tmp_path / "commit"
    )
    assert "2 to make of 2 (vgi-bench)" in cli("--suite vgi-bench --levels easy,3 --dry-run").err
    assert asked == [(("hexuan21/VGI-Bench",), {"repo_type": "dataset", "allow_patterns": ["bench_data/*"]})]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: 1 / 0)
    assert "give a copy as --suite DIR" in cli("--suite vgi-bench").err


def test_the_task_table_has_the_published_counts():
    assert sorted(Counter(DOMAINS.values()).values()) == [5, 7, 7, 8]
    assert len({skill for skills in SKILLS.values() for skill in skills}) == 7
    assert len(DOMAINS.keys() - WINDOWS_SEE["reference"] - WINDOWS_SEE["description"]) == 10


@given(st.integers(0, 1000), st.integers(1, 810))
def test_any_limit_is_balanced_over_tasks_and_levels(seed, limit):
    entries = [Entry(t, level, f"{t}_{level}_{n:03}", None) for t in DOMAINS for level in LEVELS for n in range(10)]
    drawn = balanced(entries, seed)[:limit]

    def spread(keys, everything):
        counts = Counter(dict.fromkeys(everything, 0)) | Counter(keys)
        return max(counts.values()) - min(counts[key] for key in everything)

    assert len(set(drawn)) == limit
    assert spread([one.task for one in drawn], DOMAINS) <= 1
    assert spread([(one.task, one.level) for one in drawn], {(one.task, one.level) for one in entries}) <= 1
    assert spread([one.level for one in drawn], LEVELS) <= 1


def test_the_draw_follows_its_seed_and_the_filters(tmp_path):
    for task in ("gears", "sorting", "euler_path"):
        write_task(tmp_path, task, levels=LEVELS, count=4)
    assert (
        list(load(tmp_path, limit=5)) == list(load(tmp_path, limit=9))[:5] != list(load(tmp_path, limit=5, draw_seed=1))
    )
    chosen = load(tmp_path, tasks=["GEARS", "sorting"], levels=["hard"]).values()
    assert Counter((one.task, one.level) for one in chosen) == {("gears", "lv3"): 4, ("sorting", "lv3"): 4}
    with pytest.raises(ValueError, match="no task 'gear'; it has euler_path, gears, sorting"):
        load(tmp_path, tasks=["gear"])


def test_the_other_accepted_forms_give_the_same_instance(tmp_path):
    clean = load(write_task(tmp_path / "clean", "gears"))
    old, new = tmp_path / "clean/gears", tmp_path / "other/v_gears"
    (new / "lv1").mkdir(parents=True)
    shutil.copy(old / "input_image/lv1/gears_lv1_001.png", new / "lv1/gears_lv1_001.PNG")
    for source, target in {
        "prompt/video_gen_prompt/gears.txt": "_video_prompt_gears.txt",
        "judge_spec/_judge_rubric_gears.json": "_judge_rubric_gears.json",
        "judge_spec/_completeness_judge.txt": "_completeness_judge.txt",
    }.items():
        (new / target).write_text((old / source).read_text() + "\n", "utf-8-sig", newline="\r\n")
    (new / "lv1/._gears_lv1_002.png").touch()
    assert {name: one.record(None) for name, one in load(new.parent).items()} == {
        name: one.record(None) for name, one in clean.items()
    }
    write_image(new / "gears_007.jpg", coded(1))
    assert load(new.parent)["gears_007"].level == "no_lv"


def test_ground_truth_is_found_and_routed_by_task(tmp_path):
    for task in ("gears", "sorting", "untie_knot", "color_mix"):
        folder = write_task(tmp_path, task)
        (folder / "_raw/lv1").mkdir(parents=True)
        write_image(folder / f"_raw/lv1/{task}_lv1_001_line_gt.png", coded(9))
        (folder / f"judge_spec/_gt_desc_{task}.json").write_text('{"description": "For all."}')
        (folder / f"_raw/{task}_lv1_001_gt_desc.json").write_text('{"teeth": 3}')
    found = {one.task: one for one in load(tmp_path).values()}
    assert {task: one.criteria.windows_see for task, one in found.items()} == {
        "gears": ("reference", "description"),
        "sorting": ("reference",),
        "untie_knot": ("description",),
        "color_mix": (),
    }
    assert found["gears"].criteria.description == 'For all.\n\n{"teeth": 3}'
    assert (found["gears"].final_frame() == coded(9)).all()


@pytest.mark.parametrize(
    ("rubric", "lines", "answer"),
    [
        ({"rubric": "One line.", "answer": "4"}, ("One line.",), "4"),
        ({"answer": {"turns": 2}}, (), '{"turns": 2}'),
        ({"only": {"rubric": ["Goal.", "Rule."]}}, ("Goal.", "Rule."), None),
        ({"gears": ["Goal.", "Rule."], "x": []}, ("Goal.", "Rule."), None),
        ({"rubric": {"rubric": ["Goal."]}, "x": {"rubric": ["No."]}}, ("Goal.",), None),
    ],
)
def test_rubrics_without_the_usual_list(tmp_path, rubric, lines, answer):
    (instance,) = load(write_task(tmp_path, "gears", rubric)).values()
    assert (instance.rubric, instance.criteria.description) == (lines, answer)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("judge_spec/_judge_rubric_gears.json", None, "is missing"),
        ("judge_spec/_judge_rubric_gears.json", '{"rubric": [', "not valid JSON"),
        ("judge_spec/_judge_rubric_gears.json", '"text"', "holds no rubric"),
        ("judge_spec/_judge_rubric_gears.json", '{"rubric": [" "]}', "is empty"),
        ("judge_spec/_judge_rubric_gears.json", '{"rubric": [1, 2]}', "list of strings"),
        ("judge_spec/_judge_rubric_gears.json", '{"a": ["x"], "b": ["y"]}', "no rubric for gears_lv1_001"),
        ("judge_spec/_judge_rubric_gears.json", json.dumps([{"id": "gears", "rubric": [x]} for x in "ab"]), "one id"),
        ("judge_spec/_completeness_judge.txt", None, "is missing"),
        ("prompt/video_gen_prompt/gears.txt", "", "is empty"),
        ("input_image/lv1/gears_lv1_001.png", None, "has no input images"),
        ("input_image/lv1/gears_lv1_001.png", "not a picture", "cannot read the image"),
    ],
)
def test_weak_spot_4_a_bad_spec_is_named_before_any_call(cli, server, name, content, cause):
    path = write_task(Path("data"), "gears") / name
    path.unlink() if content is None else path.write_text(content)
    done = cli("--suite data", server.options)
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err
    assert not server.requests and not Path("runs").exists()
