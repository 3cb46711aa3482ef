"""`intervene`, on wan-mini and on runs with scripted readings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scripted import scripted_run

import trajprobe
from trajprobe.analysis.report import update_report
from trajprobe.models.generator import Generator
from trajprobe.probes.media import read_frames, write_video
from trajprobe.probes.planting import find_plants, fitted_video
from trajprobe.probes.records import Branch, Sample
from trajprobe.probes.store import RunFolder


@pytest.fixture
def run(cli):
    assert cli("--limit 2 --steps 8 --at 8 --out run").code == 0
    return RunFolder(Path("run"))


def result(done):
    assert done.code == 0, done.err
    return json.loads(done.out)


def digests(root):
    return [one.digests for one in trajprobe.load_run(root).sample_rows]


@pytest.mark.figures
def test_no_noise_changes_nothing_and_a_late_plant_wins(cli, run, monkeypatch):
    loads, before = [], Generator.__init__
    monkeypatch.setattr(Generator, "__init__", lambda *given: loads.append(before(*given)))
    own = (run.root / "pairs.csv").read_bytes(), digests(run.root)
    found = result(cli("intervene run --step 2,7 --noise 0 --json"))
    assert (found["changed"], found["samples"], len(loads)) == (0, 2, 1)
    assert [one["step"] for one in found["branches"]] == [2, 7] and not found["notes"][1:]
    assert digests("run/branches/noise-0-step2") == digests("run/branches/control-step2")

    found = result(cli("intervene run --step 7 --plant wrong --json --drop-latents"))
    (planted,) = found["branches"]
    assert found["changed"] == 2 and planted["shares"]["recovery"]["count"] == 0
    assert not run.tapes.exists() and ((run.root / "pairs.csv").read_bytes(), digests(run.root)) == own
    assert result(cli("intervene run --step 2 --noise 0 --json"))["changed"] == 0 and len(loads) == 2

    rows = pd.read_csv("run/interventions.csv")
    assert len(rows) == 6 and all(Path("run", clip).is_file() for clip in [*rows["clip"], *rows.control_clip])
    assert "plant wrong" in Path("run/report.html").read_text() and "plant wrong" in cli("intervene run").out
    assert len(trajprobe.plots.recovery_curve("run").lines) == 4
    assert "is the branch plant-wrong-step7" in cli("table run/branches/plant-wrong-step7").out


def test_a_frame_is_noised_throughout_and_a_users_video_is_planted(cli, run):
    assert cli("intervene run --frame 2,3 --limit 1").code == 0
    names = {one.root.name for one in run.branches()}
    assert names == {"control-from-step1", "noise-1-frame2-from-step1", "noise-1-frame3-from-step1"}
    assert len({digests(f"run/branches/{name}")[0][8] for name in names}) == 3

    Path("mine").mkdir()
    (truth,) = run.root.glob("instances/maze/*/ground_truth.mp4")
    write_video("mine/maze_lv1_000.mp4", np.stack([*read_frames(truth)]).repeat(2, 0).repeat(2, 1).repeat(2, 2), 12)
    (branch,) = result(cli("intervene run --step 7 --plant mine --json"))["branches"]
    assert (branch["n"], branch["shares"]["right"]["count"]) == (1, 1)


def test_a_vlm_compares_wrong_endings_and_all_branches_share_its_budget(cli, run, server):
    server.script = lambda request: {"state": {"state": "wrong"}, "same": {"same_answer": False}}.get(request.kind)
    command = f"intervene run --step 7 --limit 1 --json {server.options} --measure comp"
    assert cli(command, "--max-calls 6").code == 3 and len(server.requests) == 6
    found = result(cli(command))
    assert found["changed"] == 1 and any("Model-labelled" in one for one in found["notices"])
    calls = len(server.requests)
    assert result(cli(command)) == found and len(server.requests) == calls


def test_what_cannot_be_branched_is_refused_before_anything_is_written(cli, run, tiny_weights):
    Path("empty").mkdir()
    write_video("wide.mp4", np.zeros((3, 32, 64, 3), np.uint8), 6)
    for options, cause in {
        "--step 8": "before the last of 8",
        "--step 0": "at least 1",
        "--noise 1": "with --step",
        "--step 1 --noise 2": "from 0 (none) to 1",
        "--step 1 --noise nan": "takes numbers",
        "--frame 4": "from 1 to 3",
        "--step 1 --plant wrong --noise 1": "takes no --noise",
        "--step 1 --plant nowhere": "does not exist",
        "--step 1 --plant empty": "such as maze_lv1_000.mp4",
        "--step 1 --plant wide.mp4": "--limit 1",
        "--step 1 --plant wide.mp4 --limit 1": "must have the shape of 112x112",
        "--step 1 --seeds 5": "no sample with seed 5",
        f"--step 1 --weights {tiny_weights('wan2.2')}": "does not hold the weights",
        "--limit 1": "need --step",
        "": "has no rated branches",
    }.items():
        done = cli("intervene run", options)
        assert done.code == 1 and cause in done.err, options
    assert cli("intervene run --step 1 --dry-run").code == 0 and not Path("run/branches").exists()


def test_branches_wait_for_changed_rules(cli, run):
    (picture,) = run.root.glob("instances/pick_unique/*/first_frame.png")

    def study(target):
        Path("rules.json").write_text(json.dumps({"task": "pick_unique", "target": target}))
        assert cli("--steps 4 --prompt Circle --rules rules.json --out own --image", picture).code == 0

    target = run.instance_record(run.record().samples[1]).rules.target
    study(target)
    assert [one["n"] for one in result(cli("intervene own --step 3 --noise 0,0.1 --json"))["branches"]] == [1, 1]
    study([target[0] + 0.01, target[1]])
    assert result(cli("intervene own --step 3 --noise 0.1 --json"))["samples"] == 1
    found = result(cli("intervene own --json"))
    assert [one["n"] for one in found["branches"]] == [0, 1] and "present rules" in found["notes"][1]


def scripted_branches(edit, branched, controls):
    base = RunFolder(scripted_run("run", ["rr"] * len(controls), at=[1, 40]))
    for branch, courses in ((edit, branched), (edit.control, controls)):
        folder = RunFolder(scripted_run(base.branch(branch).root, courses, at=[4, 5, 40]))
        folder.update(settings=folder.record().settings.model_copy(update={"branch": branch}))


@pytest.mark.parametrize(("edit", "recovery"), [({"noise": 0.5}, (1, 4)), ({"plant": "wrong"}, (3, 7))])
def test_the_counts(cli, edit, recovery):
    controls = ["rrr", "rrr", "rrr", "AAA", "AAA", "AAA", "uuu", "rrr", "rr!"]
    branched = ["rrr", "rAr", "ruA", "Arr", "AAA", "AAB", "uuu", "", "rrr"]
    scripted_branches(Branch(step=4, **edit), branched, controls)
    done = cli("intervene run --json")
    found = json.loads(done.out)
    shares = {name: (one["count"], one["n"]) for name, one in found["branches"][0]["shares"].items()}
    assert done.code == 1 and found["changed"] == 3 and "2 branches of samples are left out" in found["notes"][1]
    assert shares == {
        "changed": (3, 7),
        "recovery": recovery,
        "damage": (1, 3),
        "upset": (2, 3),
        "undone": (1, 2),
        "gain": (None, 7),
        "right": (3, 7),
        "control_right": (3, 7),
    }
    assert "rounding alone" in found["notes"][2]  # the scripted clips all differ


def test_the_report_follows_the_branches_and_outlives_them(cli):
    scripted_branches(edit := Branch(step=4, noise=1), ["rrA"], ["rrr"])
    assert cli("report run").code == 0 and "Interventions" in Path("run/report.html").read_text()
    shutil.rmtree(RunFolder(Path("run")).branch(edit.control).root)
    update_report(trajprobe.pool("run"))
    assert "control-step4 is missing" in Path("run/report.html").read_text()


def test_videos_are_found_by_task_and_fitted_into_the_pictures_place(tmp_path):
    samples = [Sample.of(task, "lv1", "1", 0) for task in ("maze", "gears", "dice")]
    for shade, task in enumerate(("maze", "gears"), 1):
        (tmp_path / task).mkdir()
        write_video(
            tmp_path / task / "1.MP4", [np.full((16, 32, 3), 60 * shade + 30 * n, np.uint8) for n in range(3)], 6
        )
    name, videos = find_plants(tmp_path, samples)
    frames = np.stack([*fitted_video(videos[samples[1]], np.zeros((64, 64, 3), np.uint8), (0, 16, 64, 32), 7)])
    assert list(videos) == samples[:2] and name == find_plants(tmp_path, samples[:1])[0]
    assert not frames[:, :16].any() and frames[:, 32, 32, 0] == pytest.approx([120] * 2 + [150] * 3 + [180] * 2, abs=3)
