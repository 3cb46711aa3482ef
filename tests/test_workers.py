"""Several workers in one run: started by the command, by a launcher, or by a second command."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from cluster import until
from hypothesis import given
from hypothesis import strategies as st
from kills import check, witnessed, work_seen

import trajprobe
from trajprobe.models.catalog import MODELS
from trajprobe.models.generator import Generator
from trajprobe.probes.crew import Claims, agreed, present, sole_rater
from trajprobe.probes.files import write_whole
from trajprobe.probes.launch import local, slurm
from trajprobe.probes.launch.engine import News
from trajprobe.probes.media import write_image
from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.tasks.canvas import MINI
from trajprobe.probes.todo import Todo
from trajprobe.probes.work import make_share

STUDY = "--steps 3 --limit 10 --seeds 0-2"


def samples(count):
    return [Sample(task="maze", level="lv1", instance="a", seed=seed) for seed in range(count)]


@pytest.fixture
def watched(cli, monkeypatch):
    """After an undisturbed run in `alone`, other processes note their work in `log`."""
    assert cli(STUDY, "--out alone").code == 0
    for name, value in witnessed("log").items():
        monkeypatch.setenv(name, value)


def kill_the_first_to_work():
    psutil.Process(int(until(lambda: work_seen("log"))[0][1])).kill()


@pytest.mark.usefixtures("watched")
def test_three_workers_go_on_from_one_and_outlive_a_death(cli):
    cli("--steps 3 --limit 1 --seeds 0-2 --out run")
    threading.Thread(target=kill_the_first_to_work).start()
    done = cli(STUDY, "--gpus 3 --device cpu --out run")
    assert done.code == 0 and "27 to make of 30" in done.err and done.err.count("was ended by SIGKILL") == 1
    assert done.out.count("Table 7") == 1 and len({process for _, process, _ in work_seen("log")}) > 1
    check("run", "alone", "log")
    assert [path.read_bytes() for path in sorted(Path("run").rglob("*.mp4"))] == [
        path.read_bytes() for path in sorted(Path("alone").rglob("*.mp4"))
    ]


@pytest.mark.usefixtures("watched")
@pytest.mark.slow
def test_accelerate_launch_gives_one_report_and_outlives_a_death():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = (
        f"launch --multi_gpu --num_processes 2 --main_process_port {port} -m trajprobe {STUDY} --device cpu --out run"
    )
    threading.Thread(target=kill_the_first_to_work).start()
    done = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.accelerate_cli", *launch.split()], capture_output=True, text=True
    )
    assert done.returncode == 0 and "was ended by SIGKILL" in done.stderr, done.stderr
    assert done.stdout.count("Report:") == done.stderr.count("2 from the launcher") == 1
    check("run", "alone", "log")


@pytest.mark.gpu
def test_a_worker_on_each_gpu_gives_one_workers_results(cli):
    if (count := torch.cuda.device_count()) < 2:
        pytest.skip("needs two GPUs")
    assert cli(STUDY, "--out alone").code == cli(STUDY, f"--gpus {count} --out run").code == 0
    check("run", "alone", "log")


def test_each_worker_gets_its_own_gpu(cli, monkeypatch):
    def note(shares, say):
        raise ValueError([(share.setup.device, share.rank, share.workers) for share in shares])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(local, "Children", note)
    assert "[('cuda:0', 0, 2), ('cuda:1', 1, 2)]" in cli("--limit 2 --gpus 2").err
    assert "3 workers need a GPU each, and PyTorch sees 2" in cli("--gpus 3").err
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert "[('cuda:1', 3, 4)]" in cli("--limit 2").err
    assert "leave out --gpus" in cli("--gpus 2").err


def test_a_second_command_shares_the_work_or_is_refused(cli, monkeypatch):
    generate, seen = Generator.generate, []

    def meanwhile(self, shots):
        monkeypatch.setattr(Generator, "generate", generate)
        seen.append(cli("--steps 3 --limit 1 --out run"))  # no sample is made yet, but the settings are taken
        seen.append(cli("--steps 2 --limit 1 --seeds 5 --out run"))
        seen.append(cli("table run"))
        seen.append(cli("report run"))
        return generate(self, shots)

    monkeypatch.setattr(Generator, "generate", meanwhile)
    assert cli("--steps 2 --limit 2 --out run").code == 0
    assert seen[0].code == 1 and "steps was 2, now 3" in seen[0].err
    assert seen[1].code == 0 and "1 other worker" in seen[1].err
    assert all(one.code == 0 and "2 of 3 samples are not made yet" in one.out for one in seen[1:])
    assert "2 of 3 samples are not made yet" not in Path("run/report.html").read_text()
    assert list(trajprobe.load_run("run").scores.status) == ["ok"] * 3
    with sole_rater(RunFolder(Path("run")), None):
        assert "another command is rating" in cli("rate run").err


def test_a_sample_is_in_one_workers_hands_until_that_lets_go(tmp_path):
    run, three = RunFolder(tmp_path), samples(3)
    one, other = (Claims(run, three, lambda sample: sample != three[1]) for _ in range(2))
    assert (one.take(1), other.take(8), other.take(8), one.take(8)) == ([three[0]], [three[2]], [], [])
    one.close()
    assert other.take(8) == [three[0]]


def test_a_sample_that_a_worker_died_with_is_taken_last(tmp_path):
    run, three = RunFolder(tmp_path), samples(3)
    for expected in three:
        doomed = Claims(run, three, lambda sample: True)
        assert doomed.take(1) == [expected]
        doomed._held[expected].release()  # all that a death does
        time.sleep(0.02)
    assert Claims(run, three[::-1], lambda sample: True).take(8) == three


def test_another_machines_unfinished_files_are_spared_while_they_may_be_in_use(tmp_path):
    run, partial = RunFolder(tmp_path), tmp_path / "clips/maze/a/.partial-1"
    partial.mkdir(parents=True)
    write_whole(run.locks / "present/worker-1-elsewhere", b"")
    for spared in (True, False):
        with present(run, "worker"):
            assert partial.exists() == spared
        with suppress(FileNotFoundError):
            os.utime(partial, (0, 0))


def test_a_killed_raters_unfinished_picture_is_removed(tmp_path):
    with present(RunFolder(tmp_path), "worker"):
        write_whole(partial := tmp_path / "evidence/.partial-1.jpg", b"")
    assert not partial.exists()


def test_the_first_proposal_holds_while_anyone_is_present(tmp_path):
    run = RunFolder(tmp_path)
    with present(run, "worker"):
        with present(run, "worker"):
            assert agreed(run, "attention", "cudnn") == "cudnn"
        assert agreed(run, "attention", "flash") == "cudnn"
    with present(run, "worker"):
        assert agreed(run, "attention", "flash") == "flash"


@given(st.integers(0, 40), st.integers(1, 9))
def test_shares_are_even_and_each_worker_would_reach_every_sample(count, workers):
    todo = Todo(dict.fromkeys(samples(count)), decode=True)
    orders = [todo.order(rank, workers) for rank in range(workers)]
    assert all(sorted(order, key=lambda one: one.seed) == samples(count) for order in orders)
    firsts = [sample for order in orders for sample in order[: count // workers]]
    assert len(set(firsts)) == len(firsts)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("12:00", 12), ("3:01", 4), ("12:00:00", 720), ("1-12", 2160), ("1-0:30", 1470), ("2-1:2:3", 2943)],
)
def test_time_means_what_it_does_to_slurm(text, minutes):
    assert slurm.Slurm.asked(1, None, text, []).minutes == minutes


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands, with which a job is accepted and gone at once."""
    (tmp_path / "bin").mkdir()
    scripts = {"sbatch": "env > env; echo Submitted batch job 7", "srun": "", "squeue": "", "sinfo": ""}
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.usefixtures("sbatch")
def test_jobs_ask_for_what_the_model_needs_and_get_no_key(cli, monkeypatch, tiny_weights):
    monkeypatch.setattr("trajprobe.models.weights.SMALL_BYTES", 0)
    monkeypatch.setenv("GEMINI_API_KEY", "secret")
    monkeypatch.setenv("HF_TOKEN", "secret")
    options = "--model wan2.2 --limit 3 --slurm --gpus 4 --partition a100 --time 1-0 --sbatch account=lab --out run"
    done = cli(options, "--sbatch gpus-per-node=h100:1 --weights", tiny_weights("wan2.2"))
    assert done.code == 1 and "Job 7_2: left no log" in done.err and "3 of 3 samples not made" in done.err
    script = next(Path("run/slurm").glob("7_submission.sh")).read_text().splitlines()
    asked = {line.removeprefix("#SBATCH --") for line in script}
    assert asked >= {"partition=a100", "time=1440", "array=0-2%3", "requeue", "account=lab", "gpus-per-node=h100:1"}
    assert not any(line.startswith("gres") for line in asked) and "secret" not in Path("env").read_text()
    (memory,) = (int(line[4:-1]) for line in asked if line.startswith("mem="))
    assert memory > 2 * 2 * MODELS["wan2.2"].expert_billions
    assert json.loads(Path("run/run.json").read_text())["revision"]


@pytest.mark.usefixtures("sbatch")
def test_queued_jobs_keep_their_run_and_get_the_rules_of_the_command_that_reports(cli, monkeypatch):
    (pick,), queued = builtin_suite(MINI, "shaded", 1, ["pick_unique"]), []
    write_image(Path("a.png"), pick.first_frame())
    command = "--steps 2 --image a.png --prompt Pick --rules rules.json --slurm --out run"

    def submit(self, share, name):
        queued.append(share)
        raise KeyboardInterrupt

    def start_the_job(self, seconds):
        make_share(queued.pop(), print)
        return News(busy=False)

    monkeypatch.setattr(slurm.Slurm, "_submit", submit)
    monkeypatch.setattr(slurm._Queue, "jobs", lambda self: dict.fromkeys(["7"] * len(queued), "pending"))
    monkeypatch.setattr(slurm._Queue, "wait", start_the_job)
    Path("rules.json").write_text(pick.rules.model_copy(update={"mark": (0, 0, 255)}).model_dump_json())
    assert cli(command, "--seeds 0,1").code == 130
    assert "steps was 2, now 3" in cli(command, "--steps 3").err
    Path("rules.json").write_text(pick.rules.model_dump_json())
    assert cli(command).code == 0
    run = RunFolder(Path("run"))
    assert [run.instance_record(sample).rules for sample in run.record().samples] == [pick.rules] * 2
    assert list(trajprobe.load_run("run").scores.status) == ["ok"] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gpus 0", "--gpus must be from 1"),
        ("--gpus 2 --device cuda:1", "CUDA_VISIBLE_DEVICES"),
        ("--partition gpu", "need --slurm"),
        ("--slurm --time 2h", "--time takes"),
        ("--slurm --time 1:30", "is 90 seconds to Slurm"),
        ("--slurm --sbatch 'account=a\nreboot'", "--sbatch takes"),
        ("--slurm --sbatch array=0-9", "cannot set array"),
        ("--slurm", "needs sbatch"),
        ("--capture-only --drop-latents", "give --drop-latents to `decode`"),
    ],
)
def test_bad_options_get_one_line_and_leave_nothing(cli, monkeypatch, options, cause):
    monkeypatch.setenv("PATH", "")
    done = cli("--limit 1", options)
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err
    assert not list(Path().iterdir())
