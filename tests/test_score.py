"""`score`: other people's final videos and stills, in their namings."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from clips import bench, code_of, coded, write_clip
from mock_judge import write_task

import trajprobe
from trajprobe.probes.crew import sole_rater
from trajprobe.probes.media import write_image, write_video
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.tasks.canvas import MINI


def tier_by_code(request):
    return {"tier": code_of(request.images[-1]) % 3} if request.kind == "tier" else None


def own_suite(*names):
    for name in names:
        Path("data", name).mkdir(parents=True)
        write_image(Path("data", name, "first_frame.png"), coded(0))
        Path("data", name, "prompt.txt").write_text(f"Do {name}.")


def summary(cli):
    return json.loads(cli("table run --json").out)


@pytest.mark.parametrize(
    ("name", "model", "seed"),
    [
        pytest.param("sorting/sorting_lv1_001.mp4", "videos", 0, id="weak_spot_1"),
        ("kling_v3_0/sorting/kling_v3_0_sorting_lv1_001.mp4", "kling_v3_0", 0),
        ("Sora2_SORTING_LV1_001.MOV", "Sora2", 0),
        ("sorting_lv1_001_veo_3.1_seed42.mp4", "veo_3.1", 42),
        ("sorting_lv1_001_seed3.mp4", "videos", 3),
        ("sorting_lv1_001/sorting_lv1_001-7.mp4", "videos", 7),
    ],
)
def test_namings(cli, server, name, model, seed):
    write_task(Path("data"), "sorting")
    write_clip(f"videos/{name}")
    assert cli("score videos --suite data --out run --measure comp", server.options).code == 0
    scores = trajprobe.load_run("run").scores
    assert scores[["model", "instance", "seed", "status"]].values.tolist() == [[model, "sorting_lv1_001", seed, "ok"]]


def test_an_id_that_recurs_in_each_task_goes_by_its_folder(cli, server):
    own_suite("split/a/00001", "split/b/00001", "split/b/00002")
    for name, code in {"a/00001": 1, "b/00001": 2, "unknown_task/00002": 2}.items():
        write_clip(f"videos/split/{name}.mp4", code)
    server.script, command = tier_by_code, f"score videos --suite data --out run {server.options}"
    done = cli(command)
    scores = trajprobe.load_run("run").scores
    assert (list(scores.comp[:2]), scores.status[2]) == ([0.5, 1], "missing") and "unknown_task/00002.mp4" in done.out
    write_clip("videos/00001.mp4")
    assert "could be of a or b" in cli(command).err


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["holiday.mp4"], "no file in"),
        (["x/sorting_lv1_001.mp4", "y/sorting_lv1_001.mp4"], "are both sorting_lv1_001"),
        (["x_sorting_lv1_001.mp4", "y_sorting_lv1_002.mp4"], "score one at a time"),
    ],
)
def test_weak_spot_1_a_folder_that_cannot_be_scored_is_an_error(cli, server, names, cause):
    write_task(Path("data"), "sorting", count=2)
    for name in names:
        write_clip(f"videos/{name}")
    done = cli("score videos --suite data --out run", server.options)
    assert done.code == 1 and cause in done.err and not Path("run").exists()


def test_weak_spot_2_domains_levels_and_skills_are_flat_means(cli, server):
    for task, codes in {"sorting": (2, 1), "pick_unique": (2, 2), "gears": (0, 1), "my_own": (0, 0)}.items():
        write_task(Path("data"), task, levels=("lv1", "lv2"))
        for level, code in enumerate(codes, 1):
            write_clip(f"videos/{task}_lv{level}_001.mp4", code)
    server.script = tier_by_code
    cli("score videos --suite data --out run", server.options)
    groups = {by: {row["group"]: row["final"] for row in rows} for by, rows in summary(cli)["scores_by"].items()}
    assert groups["domain"] == {"visual_organization": 0.875, "spatiotemporal_dynamics": 0.25, "other": 0}
    assert groups["skill"] == {"attribute_grounding": 0.875, "planning": 0.75, "spatial": 0.625, "temporal": 0.25}
    assert groups["level"] == {"lv1": 0.5, "lv2": 0.5} and groups["domain_level"]["visual_organization lv2"] == 0.75


def test_weak_spots_7_and_13_a_broken_video_is_its_own_error_and_strays_are_none(cli, server):
    command = f"{bench(3)} {server.options}"
    Path("videos/sorting/sorting_lv1_002.mp4").write_bytes(b"broken")
    write_image(Path("videos/sorting/sorting_lv1_001.png"), coded(1))
    for name in ("._sorting_lv1_001.mp4", "sorting_lv1_001.json", "sorting_lv1_099.mp4"):
        Path("videos/sorting", name).touch()
    write_clip("videos/_preview/sorting_lv1_001.mp4")
    assert "sorting_lv1_002.mp4" in cli(command, "--dry-run").err
    done = cli(command)
    assert done.code == 1 and "cannot read the video" in done.out and "1 files or folders fit no instance" in done.out
    assert list(pd.read_csv("run/scores.csv").status) == ["ok", "error", "ok"]
    assert (summary(cli)["scores"][0]["n"], summary(cli)["scores"][0]["planned"]) == (2, 3)


def test_weak_spot_8_missing_videos_are_counted_and_named(cli, server):
    command = f"{bench(4)} {server.options}"
    Path("videos/sorting/sorting_lv1_003.mp4").unlink()
    done = cli(command)
    assert all(words in done.out for words in ("3/4", "sorting/sorting_lv1_003", "counted as 0, Final is 75.0"))
    assert (
        summary(cli)["missing"] == ["sorting/sorting_lv1_003"]
        and "sorting_lv1_003" in Path("run/report.html").read_text()
    )
    write_clip("videos/sorting/sorting_lv1_003.mp4", 3)
    assert cli(command).code == 0 and summary(cli)["missing"] == []


def test_weak_spot_18_a_subset_adds_to_a_run_and_nothing_is_overwritten(cli, server):
    command = f"{bench()} {server.options}"
    write_task(Path("data"), "gears")
    write_clip("videos/gears/gears_lv1_001.mp4")
    cli(command, "--tasks sorting")
    cli(command, "--tasks gears")
    assert list(pd.read_csv("run/scores.csv").task) == ["gears", "sorting"]
    assert "model was videos, now other" in cli(command, "--model other").err
    with sole_rater(RunFolder(Path("run")), None):
        assert "another command" in cli(command).err
    log = next(Path("run/readings").iterdir())
    log.write_text("damaged\n")
    assert "is damaged" in cli(command).err and log.read_text() == "damaged\n"
    assert "another command" in cli("--out run --rater rules").err


def test_outcome_process_and_pass_at_k(cli, server):
    write_task(Path("data"), "sorting", count=3)
    for number, codes in enumerate([(1, 2, 3, 3), (2, 2, 3, 3), (1, 1, 1)], 1):
        for seed, code in enumerate(codes):
            write_clip(f"videos/sorting_lv1_{number:03}_veo_seed{seed}.mp4", code)

    def script(request):
        """1 is flawless, 2 gets there by cheating, and 3 goes nowhere."""
        if request.kind == "count":
            return [{"index": n, "n_violations": int("code 2" in request.text)} for n in (1, 2)]
        code = code_of(request.images[-1])
        return {"evaluations": [{"comment": f"code {code}"}], "tier": 2 * (code < 3), "success": code < 3}

    server.script = script
    assert "pass@4 50.0" in cli("score videos --suite data --out run", server.options).out
    shown = summary(cli)
    assert [shown["scores"][0][name] * 11 for name in ("strict", "last_frame", "outcome_and_process", "gap")] == (
        pytest.approx([4, 7, 4, 3])
    )
    assert shown["pass_at"] == {"instances": 2, "seeds": 4, "chance": {"1": 0.125, "2": 0.25, "4": 0.5}}
    assert shown["missing"] == ["sorting/sorting_lv1_003 seed 3"]


def test_stills_get_a_verdict_on_the_tasks_posed_to_image_models(cli, server):
    write_task(Path("data"), "sorting", count=3, stills=True)
    write_task(Path("data"), "untie_knot")
    Path("pictures").mkdir()
    for number, suffix in ((1, "png"), (2, "webp")):
        write_image(Path(f"pictures/sorting_lv1_{number:03}.{suffix}"), coded(number))
    server.script = lambda request: {"success": code_of(request.images[-1]) == 1}
    assert "only a VLM" in cli("score pictures --suite data --out run").err
    done = cli("score pictures --suite data --out run", server.options)
    verdicts = trajprobe.load_run("run").verdicts
    assert done.code == 0 and "Success is 33.3" in done.out and "Comp." not in done.out
    assert list(verdicts.status) == ["ok", "ok", "missing"] and list(verdicts.last_frame[:2]) == [True, False]
    assert verdicts.final.isna().all() and all("Draw sorting solved." in one.text for one in server.requests)


def test_the_rules_score_other_peoples_videos_too_and_the_run_stands_alone(cli):
    instance = builtin_suite(MINI, "shaded", 1)[0]
    own_suite("maze/1", "maze/2")
    Path("videos/maze").mkdir(parents=True)
    for name, frames in {"1": instance.reference(), "2": [instance.first_frame()] * 9}.items():
        write_image(Path(f"data/maze/{name}/first_frame.png"), instance.first_frame())
        write_video(Path(f"videos/maze/{name}.mp4"), frames, 6)
    Path("rules.json").write_text(instance.rules.model_dump_json())
    for _ in range(2):
        assert "fit no instance" not in cli("score videos --suite data --rules rules.json --out videos/run").out
    shutil.move("videos/run", "run")
    for folder in ("videos", "data", "run/readings"):
        shutil.rmtree(folder)
    assert cli("rate run").code == 0 and list(trajprobe.load_run("run").scores.final) == [1, 0]


def test_two_folders_of_one_name_are_not_taken_for_one_model(cli, server):
    command = f"{bench(2)} {server.options}"
    cli(command)
    write_clip("other/videos/sorting_lv1_001.mp4", 9)
    assert "if these are by the same model" in cli(command.replace("videos", "other/videos")).err
    Path("moved").mkdir()
    shutil.move("videos", "moved")
    assert cli(command.replace("videos", "moved/videos")).code == 0
    done = cli(command.replace("videos", "other/videos"), "--model videos")
    assert "as they were taken in before: sorting/sorting_lv1_002" in done.out


def test_a_number_in_a_models_name_is_not_an_id(cli, server):
    own_suite("maze/1", "maze/2")
    write_clip("videos/maze/1_sora_2_seed0.mp4")
    cli("score videos --suite data --out run", server.options)
    scores = trajprobe.load_run("run").scores
    assert (scores.model[0], list(scores.status)) == ("sora_2", ["ok", "missing"])


def test_a_damaged_input_image_costs_no_call_and_a_changed_one_only_its_own(cli, server):
    command, image = (
        f"{bench(2)} {server.options} --measure comp",
        Path("data/sorting/input_image/lv1/sorting_lv1_002.png"),
    )
    whole = image.read_bytes()
    image.write_bytes(whole[:50])
    assert "cannot read the image" in cli(command).err and not server.requests and not Path("run").exists()
    image.write_bytes(whole)
    assert cli(command).code == 0 and "Level: lv1\nInstance: sorting_lv1_00" in server.take()[0].text
    write_image(image, coded(9))
    assert cli(command).code == 0 and [code_of(one.images[0]) for one in server.requests] == [9]


def test_choosing_a_part_lets_go_of_tasks_that_were_never_begun(cli, server):
    command, folder = f"{bench()} {server.options}", write_task(Path("data"), "gears")
    cli(command)
    assert summary(cli)["missing"] == ["gears/gears_lv1_001"]
    shutil.rmtree(folder / "input_image")
    assert cli(command, "--tasks sorting").code == 0 and summary(cli)["missing"] == []
