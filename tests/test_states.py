"""The VLM state classifier, and `import`, which brings it step videos without a model."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from clips import code_of, coded, write_clip
from mock_judge import write_task

import trajprobe
from trajprobe.probes.media import write_image, write_video
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.tasks.canvas import MINI

# A clip's code, as a state and the answer that it stands for.
SHOWN = ["unreadable", "several", "right", "right", "wrong A", "wrong A", "wrong B"]


def seeing(request):
    if request.kind == "state":
        return {"state": SHOWN[code_of(request.images[-1])].split()[0].upper(), "answer": "always the same words"}
    if request.kind == "same":
        return {"same_answer": SHOWN[code_of(request.images[1])] == SHOWN[code_of(request.images[-1])]}


def chain_of_steps(codes, folder="steps/split/sorting/sorting_lv1_001", final=True):
    for index, code in codes.items() if isinstance(codes, dict) else enumerate(codes):
        last = write_clip(f"{folder}_steps/step_{index:03}.mp4", code)
    if final:
        shutil.copy(last, f"{folder}.mp4")


@pytest.fixture
def command(cli, server):
    write_task(Path("data"), "sorting")
    server.script = seeing
    return f"import steps --suite data --out run {server.options}"


def test_all_five_labels_with_a_comparison_only_where_both_sides_are_wrong(cli, server, command):
    chain_of_steps([0, 1, 4, 5, 6, 6, 2, 3, 4])
    assert cli(command, "--at all").code == 0
    pairs = trajprobe.load_run("run").pairs
    assert list(pairs.from_step) == list(range(1, 9))
    assert " ".join(pairs.label) == (
        "unreadable unreadable stable wrong_to_wrong stable wrong_to_right stable right_to_wrong"
    )
    assert list(pairs.label_several_as_wrong.isna()) == [False, True] + [False] * 6
    compared = [one for one in server.requests if one.kind == "same"]
    assert sorted(sorted(code_of(one.images[end]) for end in (1, -1)) for one in compared) == [[4, 5], [5, 6]]
    states = [one for one in server.requests if one.kind == "state"]
    assert len(states) == 7 and len({one.text for one in states}) == 1  # only the pixels tell the steps apart
    assert all(len({code_of(image) for image in one.images[1:]}) == 1 for one in states)
    assert not any(re.search(r"\bsteps?\b|denois", one.text, re.IGNORECASE) for one in states + compared)
    assert "Self-corrections (1 of 1)" in Path("run/report.html").read_text()


def test_the_order_of_a_comparison_does_not_follow_the_steps(cli, server, command):
    chain_of_steps([4, 6, 4])
    cli(command)
    assert list(trajprobe.load_run("run").pairs.label) == ["wrong_to_wrong"] * 2
    assert sum(one.kind == "same" for one in server.requests) == 1


def test_a_failed_comparison_leaves_no_label_and_says_so(cli, server, command):
    chain_of_steps([4, 6, 2])
    server.script = lambda request: "They differ, I think." if request.kind == "same" else seeing(request)
    done = cli(command)
    assert done.code == 1 and "1 pairs of wrong answers are not compared" in done.out
    assert list(pd.read_csv("run/pairs.csv").label) == ["wrong_to_right"]


def test_repeats_vote_and_record_disagreement(cli, server, command):
    chain_of_steps([2, 3, 4])
    votes = {2: ["right"] * 3, 3: ["wrong", "right", "wrong"], 4: ["right", "wrong", "several"]}
    server.script = lambda one: {"state": votes[code_of(one.images[-1])].pop()} if one.kind == "state" else None
    done = cli(command, "--repeats 3")
    readings = trajprobe.load_run("run").readings
    assert list(readings.state) == ["right", "wrong", "unreadable"] and sorted(readings.votes[1]) == [
        "right",
        "wrong",
        "wrong",
    ]
    assert "disagreed on 2 of 3 snapshots" in done.out and readings.final.isna().all()


def test_steps_counted_from_0_become_the_papers_steps(cli, server, command):
    chain_of_steps({index: 2 if index in (0, 1, 2, 3, 9, 19, 39) else 0 for index in range(40)})
    assert cli(command).code == 0
    run = trajprobe.load_run("run")
    assert list(run.readings.step) == [1, 2, 3, 4, 10, 20, 40] and set(run.readings.state) == {"right"}
    assert list(run.scores.final) == [1]


def test_a_last_saved_step_is_not_scored_as_the_final_video_unless_it_is(cli, server, command):
    chain_of_steps([2, 3], final=False)
    assert "import again with --steps N" in cli(command).out
    assert (len(trajprobe.load_run("run").pairs), trajprobe.load_run("run").scores.status[0]) == (1, "missing")
    cli(command, "--steps 50")
    assert trajprobe.load_run("run").scores.status[0] == "missing"
    cli(command, "--steps 2")
    assert trajprobe.load_run("run").scores.final[0] == 1


def test_a_step_that_one_sample_lacks_is_named(cli, server):
    write_task(Path("data"), "sorting", count=2)
    chain_of_steps([2, 3, 4])
    chain_of_steps({0: 2, 2: 4}, "steps/split/sorting/sorting_lv1_002")
    assert "sorting_lv1_002 (step 2)" in cli("import steps --suite data --out run", server.options).out
    assert len(trajprobe.load_run("run").pairs) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("import data --suite data", "holds no step folders"),
        ("import steps", "give --suite, --prompt or --rules"),
        ("import steps --suite data --at 1,3", "no folder has step 3, whose file would be numbered 2"),
        ("import steps --suite data --steps 3", "files for 4 steps"),
        ("import steps --suite builtin", "give --suite vgi-bench or --suite DIR"),
        ("import steps --suite data --out .", "must not be"),
    ],
)
def test_a_bad_import_gets_one_line_and_leaves_nothing(cli, command, options, cause):
    chain_of_steps({0: 2, 1: 2, 3: 2})
    done = cli(options)
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err and not Path("runs").exists()


def test_vbvr_rl_folders_are_rated_by_the_rules_and_agreement_is_measured(cli, server):
    instance, folder = builtin_suite(MINI, "shaded", 1)[0], Path("cell/domain/maze/00007")
    folder.mkdir(parents=True)
    still, solved = [instance.first_frame()] * 9, list(instance.reference())
    clips = {"step_00": still, "step_01": still[1:], "step_02": solved, "final_00": solved, "steps_grid": still}
    for name, frames in clips.items():
        write_video(folder / f"{name}.mp4", frames, 6)
    (folder / "manifest.json").write_text(json.dumps({"seed": 5, "summary": {"prompt": "Solve this maze."}}))
    Path("rules.json").write_text(instance.rules.model_dump_json())
    assert cli("import cell --rules rules.json --out run").code == 0
    run = trajprobe.load_run("run")
    assert run.pairs[["model", "task", "instance", "seed", "label"]].values.tolist() == [
        ["cell", "maze", "00007", 5, label] for label in ("stable", "wrong_to_right")
    ]
    assert list(run.scores.final) == [1] and "second one first" in cli("agree run").err
    assert "part of a run already" in cli("import run/clips --prompt x --out other").err

    states = iter(["wrong", "right", "right"])
    server.script = lambda request: {"state": next(states)} if request.kind == "state" else None
    assert cli("rate run --concurrency 1", server.options).code == 0
    assert "Goal: Solve this maze." in server.requests[0].text
    found = json.loads(cli("agree run --json").out)
    assert found["state"] == {
        "n": 3,
        "agreed": 2,
        "kappa": pytest.approx(0.4),
        "confusion": {"right": {"right": 1, "wrong": 0}, "wrong": {"right": 1, "wrong": 1}},
    }
    assert (found["label"]["agreed"], found["strict"]["kappa"]) == (0, None) and "kappa 0.40" in cli("agree run").out
    pd.testing.assert_frame_equal(trajprobe.load_run("run", "rules").pairs, run.pairs)


def test_one_image_with_its_own_rubric_and_reference(cli, server):
    write_image(Path("start.png"), coded(1))
    write_image(Path("end.png"), coded(9))
    Path("rubric.txt").write_text("1. No hands.\n\n- Nothing falls. \n", "utf-8-sig", newline="\r\n")
    study = f"--steps 2 --image start.png --prompt 'Stack them.' --out run {server.options}"
    assert cli(study, "--rubric rubric.txt --reference end.png").code == 0
    state = next(one for one in server.take() if one.kind == "state")
    assert "Goal: Stack them.\nChecklist:\n1. No hands.\n2. Nothing falls.\n" in state.text
    assert state.images[1].getpixel((56, 56))[0] == pytest.approx(180, abs=3)
    assert cli(study).code == 0
    state = next(one for one in server.take() if one.kind == "state")
    assert "Things move continuously" in state.text and "Reference" not in state.text


def test_importing_again_keeps_steps_that_were_deleted_but_mixes_no_two_generations(cli, server):
    chain_of_steps([2, 3, 4], "wan2.2/007")
    command = f"import wan2.2 --prompt Sort. --out run {server.options}"
    cli(command)
    assert not any("wan2.2" in one.text for one in server.requests)
    chain_of_steps([2, 3, 4], "wan2.2/008")
    for name in ("007_steps/step_001.mp4", "007.mp4"):
        Path("wan2.2", name).unlink()
    cli(command, "--steps 3")
    assert len(trajprobe.load_run("run").pairs) == 4
    write_clip("wan2.2/007_steps/step_002.mp4", 6)
    assert "custom/007 (step 2)" in cli(command, "--steps 3").out
