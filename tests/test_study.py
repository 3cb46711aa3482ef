"""The main command, from options to report."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import load_file

import trajprobe
from trajprobe.models import loading
from trajprobe.models.decoding import Decoder
from trajprobe.models.generator import Generator
from trajprobe.probes.files import file_digest
from trajprobe.probes.media import read_frames, read_image, write_image, write_video
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.tasks.canvas import MINI

QUICK = "--steps 4 --limit 2 --out run"


@pytest.fixture
def forbid_loading(monkeypatch):
    def forbid():
        monkeypatch.setattr(loading, "load_generator", lambda *_: pytest.fail("a model was loaded"))

    return forbid


@pytest.fixture
def suite(tmp_path):
    """A user's folder with one maze, and its rules beside it."""
    folder, instance = tmp_path / "我的 suite" / "mazes" / "007", builtin_suite(MINI, "shaded", 1)[0]
    folder.mkdir(parents=True)
    write_image(folder / "first_frame.png", instance.first_frame())
    write_video(folder / "ground_truth.mp4", instance.reference(), 6)
    (folder / "prompt.txt").write_text(instance.prompt + "\nGo.")
    (tmp_path / "rules.json").write_text(instance.rules.model_dump_json())
    return folder


def latents(run, sample="maze/maze_lv1_000/seed0"):
    return load_file(Path(run, "samples", sample, "snapshots.safetensors"))


@pytest.mark.figures
def test_the_main_job_on_wan_mini(cli):
    done = cli("--model wan-mini --steps 40 --limit 24")
    root = Path("runs/wan-mini")
    pairs, scores, table = (pd.read_csv(root / f"{name}.csv") for name in ("pairs", "scores", "table7"))
    assert done.code == 0
    assert list(pairs.columns[:7]) == ["model", "task", "instance", "seed", "from_step", "to_step", "label"]
    assert list(scores.columns) == ["model", "task", "level", "instance", "seed", "comp", "rub", "final", "status"]
    assert pairs.groupby(["from_step", "to_step"]).size().to_dict() == dict.fromkeys(
        [(1, 2), (2, 3), (3, 4), (4, 10), (10, 20), (20, 40)], 24
    )
    assert list(scores.status) == ["ok"] * 24
    assert 0.4 < (scores.final == 1).mean() < 1
    assert np.allclose(scores.final, scores.comp * scores.rub, atol=1e-4)
    assert table.stable.sum() == (pairs.label == "stable").sum()
    for text in (done.out, (root / "report.html").read_text()):
        assert all(words in text for words in ("wrong→wrong′", "Comp.", "Rub.", "Strict", "nothing about Wan 2.2"))
    record = json.loads((root / "run.json").read_text())
    assert (record["format"], len(record["sigmas"]), record["versions"]["torch"]) == (5, 41, version("torch"))
    shown = json.loads(cli("table --json", root).out)
    assert shown["pairs"] == 144
    assert [row["counts"]["stable"] for row in shown["intervals"]] == list(table.stable)
    assert shown["scores"][0]["final"] == pytest.approx(scores.final.mean(), abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_each_large_model_runs_the_whole_command(cli, tiny_weights, large_model, device):
    options = f"--model {large_model} --size 288x160 --frames 5 --device {device} --weights"
    done = cli(QUICK, options, tiny_weights(large_model))
    run = trajprobe.load_run("run")
    assert done.code == 0, done.out
    assert list(run.pairs.label) == ["unreadable"] * 6
    assert list(run.scores.final) == [0, 0]
    assert np.shape(list(read_frames(run.path / run.readings["clip"][0]))) == (5, 160, 288, 3)


def test_a_run_from_the_hub_stays_at_its_commit(cli, tiny_weights, monkeypatch, tmp_path):
    snapshot, asked = shutil.copytree(tiny_weights("wan2.2"), tmp_path / "abc123"), []

    def snapshot_download(repo, revision, dry_run=False, **_):
        asked.append((repo, revision))
        return [] if dry_run else snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1e12, available=1e12))
    for limit in (1, 2):
        assert cli(f"--model wan2.2 --device cpu --size 288x160 --frames 5 --steps 1 --limit {limit}").code == 0
    assert asked == [("Wan-AI/Wan2.2-I2V-A14B-Diffusers", revision) for revision in (None, None, "abc123", "abc123")]


def test_a_sample_depends_on_its_instance_and_seed_alone(cli):
    cli("--steps 4 --limit 3 --seeds 1,0 --out many")
    cli("--steps 4 --limit 1 --at all --out one")
    assert torch.equal(latents("one")["step_4"], latents("many")["step_4"])
    assert not torch.equal(latents("one")["step_4"], latents("many", "maze/maze_lv1_000/seed1")["step_4"])


def test_the_final_video_is_scored_even_if_not_probed(cli):
    cli("--steps 8 --limit 1 --at 2,1 --out x0")
    cli("--steps 8 --limit 1 --at 2,1 --view noisy --out noisy")
    run = trajprobe.load_run("noisy")
    assert (list(run.readings.step), list(run.pairs.label), list(run.scores.status)) == (
        [1, 2, 8],
        ["unreadable"],
        ["ok"],
    )
    assert torch.equal(latents("x0")["step_8"], latents("noisy")["step_8"])


def test_an_interrupted_run_resumes_to_the_same_files(cli, monkeypatch, forbid_loading):
    cli("--steps 4 --limit 11 --out whole")
    generate, made = Generator.generate, []

    def interrupt_the_second_batch(self, shots):
        made.extend(shot.noise_seed for shot in shots)
        if len(set(made)) == 10:
            raise KeyboardInterrupt
        return generate(self, shots)

    monkeypatch.setattr(Generator, "generate", interrupt_the_second_batch)
    assert cli("--steps 4 --limit 10 --out run").code != 0
    assert "2 of 10 samples are not made yet" in cli("table run").out
    with Path("run/readings/crashed.jsonl").open("a") as log:
        log.write('{"key": "cut off by a cra')
    assert cli("--steps 4 --limit 11 --out run").code == 0
    assert [made.count(seed) for seed in made[:8]] == [1] * 8
    forbid_loading()
    assert cli("--steps 4 --limit 11 --out run").code == 0
    for name in ("pairs.csv", "scores.csv", "table7.csv"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()
    assert "steps was 4, now 5" in cli("--steps 5 --out run").err
    assert "suite was builtin/shaded, now builtin/line" in cli(QUICK, "--look line").err


def test_a_failed_decode_is_an_error_and_costs_no_denoising(cli, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "batch", run_out)
        done = cli("--steps 4 --limit 5 --out run")
    assert done.code == 1 and "3 instances in a row" in done.err and "3 of 5 samples have errors" in done.out
    scores = pd.read_csv("run/scores.csv")
    assert list(scores.status) == ["error"] * 3 + ["pending"] * 2
    assert scores.final.isna().all() and pd.read_csv("run/pairs.csv").empty
    monkeypatch.setattr(Generator, "generate", lambda *_: pytest.fail("denoised twice"))
    assert cli("--steps 4 --limit 3 --out run").code == 0
    assert list(trajprobe.load_run("run").scores.status[:3]) == ["ok"] * 3


def test_nan_latents_are_an_error_and_the_rest_go_on(cli, monkeypatch):
    generate = Generator.generate

    def poison_mazes(self, shots):
        for shot in shots:
            if shot.prompt.startswith("Maze"):
                self.texts[shot.prompt]["prompt_embeds"] *= torch.nan
        return generate(self, shots)

    monkeypatch.setattr(Generator, "generate", poison_mazes)
    done = cli(QUICK)
    assert done.code == 1 and "not finite" in done.out
    assert list(trajprobe.load_run("run").scores.status) == ["error", "ok"]


def test_samples_that_always_fail_do_not_hold_up_the_rest(cli):
    cli("--steps 1 --limit 3 --out run")
    shutil.rmtree("run/clips")
    for path in Path("run/samples").rglob("*.safetensors"):
        path.write_bytes(b"")
    assert "to capture it again" in cli("--steps 1 --limit 3 --out run").out
    cli("--steps 1 --limit 4 --out run")
    assert list(trajprobe.load_run("run").scores.status) == ["error"] * 3 + ["ok"]


def test_a_run_that_made_nothing_takes_new_settings(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Generator, "generate", lambda *_: 1 / 0)
        assert cli("--steps 2 --limit 2 --look line --out run").code == 1
    assert cli("--steps 1 --limit 1 --out run").code == 0
    assert list(trajprobe.load_run("run").scores.status) == ["ok"]
    assert np.array_equal(
        read_image(Path("run/instances/maze/maze_lv1_000/first_frame.png")),
        builtin_suite(MINI, "shaded", 1)[0].first_frame(),
    )


def test_a_damaged_clip_is_an_error_until_decoded_again(cli):
    cli(QUICK)
    before, clip = Path("run/pairs.csv").read_bytes(), Path("run/clips/maze/maze_lv1_000/seed0/step_02.mp4")
    shutil.rmtree("run/readings")
    clip.write_bytes(clip.read_bytes()[:-50])
    done = cli("rate run")
    assert done.code == 1 and "step_02.mp4 is missing or damaged" in done.out
    assert len(pd.read_csv("run/pairs.csv")) == 4
    shutil.rmtree(clip.parent)
    assert cli(QUICK).code == 0
    assert Path("run/pairs.csv").read_bytes() == before


def test_own_instances_are_captured_first_and_rated_once_they_have_rules(cli, suite, forbid_loading):
    command = ("--steps 4 --out run --suite", suite.parents[1])
    done = cli(*command)
    assert done.code == 0 and "--rules FILE" in done.out
    assert list(trajprobe.load_run("run").scores.status) == ["unrated"]
    forbid_loading()
    # The same instance, as Windows and macOS would save it.
    (suite / "prompt.txt").write_text((suite / "prompt.txt").read_text() + "\n", "utf-8-sig", newline="\r\n")
    (suite.parent / ".DS_Store").touch()
    assert cli(*command, "--rules rules.json").code == 0
    run = trajprobe.load_run("run")
    assert (list(run.scores.instance), list(run.scores.status), len(run.pairs)) == (["007"], ["ok"], 3)
    (suite / "prompt.txt").write_text("Something else.")
    assert "mazes/007 has changed" in cli(*command).err


def test_ground_truth_goes_through_the_first_frames_fit(cli, tiny_weights):
    folder, instance = Path("suite/pick/1"), builtin_suite(MINI, "line", 2)[1]
    folder.mkdir(parents=True)
    write_image(folder / "first_frame.png", instance.first_frame())
    write_video(folder / "ground_truth.mp4", instance.reference(), 6)
    (folder / "prompt.txt").write_text(instance.prompt)
    (folder / "rules.json").write_text(instance.rules.model_dump_json())
    cli("--model wan2.2 --steps 1 --frames 5 --size 320x128 --suite suite --out run --weights", tiny_weights("wan2.2"))
    kept = Path("run/instances/pick/1")
    assert json.loads((kept / "instance.json").read_text())["box"] == [96, 0, 128, 128]
    assert (
        np.abs(next(read_frames(kept / "ground_truth.mp4")).astype(int) - read_image(kept / "first_frame.png")).mean()
        < 4
    )
    # Had the model made the fitted reference, it would be right.
    clips = Path("run/clips/pick/1/seed0")
    shutil.copy(kept / "ground_truth.mp4", clips / "step_01.mp4")
    (clips / "clips.json").write_text(json.dumps({"clips": {1: file_digest(clips / "step_01.mp4")}}))
    cli("rate run")
    assert list(trajprobe.load_run("run").readings.state) == ["right"]


def test_names_stay_text_in_the_page_and_the_csv(cli, suite):
    image = shutil.copy(suite / "first_frame.png", Path("=1+<b>[red]#.png"))
    cli("--steps 2 --out run --rules rules.json --prompt Maze --image", image)
    page = Path("run/report.html").read_text()
    assert "=1+&lt;b&gt;[red]#" in page and "%3Cb%3E%5Bred%5D%23/seed0" in page
    assert list(pd.read_csv("run/pairs.csv").instance) == ["'=1+<b>[red]#"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model sora", "unknown model 'sora'"),
        ("--steps 10 --at 1,20", "step 20: there are only 10"),
        ("--at 0,1", "count from 1"),
        ("--at 1.5", "--at takes whole numbers"),
        ("--stop-after 41", "--stop-after must be from 1 to the 40"),
        ("--stop-after 4 --at 1,10", "only 4 steps (with --stop-after 4)"),
        ("--attention sage", "unknown attention back end 'sage'"),
        ("--attention cudnn --device cpu", "--attention cudnn does not run on cpu"),
        ("--stock --attention xformers", "--stock turns every fast path off"),
        ("--steps 0", "--steps must be"),
        ("--model wan2.2 --size 830x480", "impossible size 830x480"),
        ("--model wan2.2 --size 16000x16000", "impossible size"),
        ("--model wan2.2-5b --size 1280x720", "multiples of 32"),
        ("--model wan2.2-5b --size 480p", "no size '480p'"),
        ("--size 64x64", "112x112 only"),
        ("--model wan2.2 --frames 80", "4k+1"),
        ("--limit 0", "--limit must be"),
        ("--seeds 0-999 --limit 30", "over the limit"),
        ("--rater gpt-5", "unknown rater"),
        ("--device tpu", "unknown device"),
        ("--weights .", "model_index.json is missing"),
        (f"--model wan2.2 --weights '{trajprobe.MINI_WEIGHTS}'", "does not hold wan2.2"),
        ("--suite nowhere", "not a folder"),
        ("--suite .", "holds no instances"),
        ("--image a.png", "go together"),
        ("--image a.png --prompt go", "cannot read the image a.png"),
        ("--out run table run", "go after it"),
        ("rate .", "not a run folder"),
        ("read a.mp4 --agent red --goal green --floor white", "cannot read the video a.mp4"),
    ],
)
def test_bad_options_get_one_line_and_leave_nothing(cli, forbid_loading, options, cause):
    forbid_loading()
    done = cli(options)
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("first_frame.png", None, "cannot read the image"),
        ("ground_truth.mp4", None, "cannot read the video"),
        ("prompt.txt", b" \n", "is empty"),
        ("prompt.txt", "Go.".encode("utf-16"), "not UTF-8"),
        ("rules.json", b'{"task": "maze"}', "maze.agent"),
        ("rules.json", b'{"task": "maze", "agent": "red", "goal": "blue", "floor": "white"}', "do not fit mazes/007"),
    ],
)
def test_a_bad_file_in_a_suite_is_named_before_loading(cli, suite, forbid_loading, name, content, cause):
    forbid_loading()
    (suite / name).write_bytes(content or (suite / name).read_bytes()[:400])
    done = cli("--suite", suite.parents[1])
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err
    assert not Path("runs").exists()


def test_without_a_gpu_a_large_model_points_to_wan_mini(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    done = cli("--model wan2.2 --steps 40")
    assert done.code == 1 and done.err.count("\n") == 1 and "--model wan-mini" in done.err


def test_other_peoples_folders_are_left_alone(cli):
    Path("mine").mkdir()
    Path("mine/pairs.csv").write_text("precious")
    assert "not a run folder" in cli("--out mine").err
    assert "2 to make" in cli("--limit 2 --dry-run").err
    assert not Path("runs").exists()
