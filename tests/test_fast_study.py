"""A study's fast paths, early stop and background work, through the command line."""

import errno
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import diffusers
import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import load_file

import trajprobe
from trajprobe.models.generator import Generator
from trajprobe.probes import darkroom, rate
from trajprobe.probes.overlap import Backlog, Conveyor


def fast_paths(run):
    return json.loads(Path(run, "run.json").read_text())["fast_paths"]


def snapshots(run):
    return {path.relative_to(run): load_file(path) for path in Path(run).rglob("*.safetensors")}


@pytest.fixture
def large(tiny_weights):
    return "--model wan2.2-5b --size 288x160 --frames 5 --device cpu --steps 2 --out run --weights", tiny_weights(
        "wan2.2-5b"
    )


def test_fast_and_stock_give_the_same_predictions_and_labels_and_say_which_ran(cli):
    assert "Speed    fast paths, native attention" in cli("--steps 8 --limit 5 --seeds 0,1 --out fast").err
    assert "Speed    stock Diffusers" in cli("--steps 8 --limit 5 --seeds 0,1 --stock --out stock").err
    torch.testing.assert_close(snapshots("fast"), snapshots("stock"), atol=1e-3, rtol=0)
    assert Path("fast/pairs.csv").read_bytes() == Path("stock/pairs.csv").read_bytes()
    assert fast_paths("fast") == {
        "transformer": ["lean modulation"],
        "attention": ["native"],
        "compile": ["off"],
        "conditions": ["shared"],
        "batch": ["8"],
        "decoder": ["streaming, float32"],
    }
    assert fast_paths("stock") == {name: ["off"] for name in fast_paths("fast")}


def test_a_run_that_changes_its_fast_paths_says_so(cli):
    assert "fast paths" not in cli("--steps 2 --limit 1 --stock --out run").out
    assert "not all made by the same fast paths" in cli("--steps 2 --limit 2 --out run").out
    assert fast_paths("run")["decoder"] == ["off", "streaming, float32"]
    made = [json.loads(path.read_text())["fast_paths"]["batch"] for path in sorted(Path("run").rglob("sample.json"))]
    assert made == ["off", "8"]


def test_an_unknown_diffusers_runs_as_stock_and_says_so(cli, monkeypatch):
    monkeypatch.setattr(diffusers, "__version__", "0.45.0.dev0")
    done = cli("--steps 2 --limit 1 --attention flash --compile --out run")
    assert done.code == 0 and "stock Diffusers, as the fast paths know Diffusers 0.44, not 0.45.0.dev0" in done.err
    assert {way for ways in fast_paths("run").values() for way in ways} == {"off"}


def test_stopping_early_gives_the_full_runs_first_steps_and_no_scores(cli, server):
    cli("--steps 12 --limit 2 --out full")
    done, passes = cli("--steps 12 --stop-after 4 --limit 2 --out early"), []
    full, early = trajprobe.load_run("full"), trajprobe.load_run("early")
    assert done.code == 0 and "stopped after step 4 of 12" in done.out and "not made yet" not in done.out
    for path, steps in snapshots("early").items():
        assert list(steps) == [f"step_{step}" for step in (1, 2, 3, 4)]
        assert all(torch.equal(latents, snapshots("full")[path][step]) for step, latents in steps.items())
    pd.testing.assert_frame_equal(early.pairs, full.pairs[full.pairs.to_step <= 4].reset_index(drop=True))
    assert list(early.scores.status) == ["stopped"] * 2 and early.scores.final.isna().all() and early.gaps.empty
    assert "stop_after was 4, now None" in cli("--steps 12 --at 1-4 --limit 2 --out early").err
    assert "made with --stop-after" in cli("export early out").err
    assert cli("rate early", server.options).code == 0
    assert list(trajprobe.load_run("early").scores.status) == ["stopped"] * 2

    def count(module, *_):
        passes.extend([1] * isinstance(module, diffusers.WanTransformer3DModel))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        cli("--steps 40 --stop-after 3 --limit 1 --out counted")
    assert len(passes) == 3


@pytest.mark.slow
def test_each_large_model_stops_early(cli, tiny_weights, large_model):
    options = f"--model {large_model} --size 288x160 --frames 5 --stop-after 2 --limit 2 --out run --weights"
    assert cli(options, tiny_weights(large_model)).code == 0
    assert list(trajprobe.load_run("run").readings.step) == [1, 2, 1, 2]


def test_the_next_sample_is_denoised_while_clips_are_written(cli, large, monkeypatch):
    second, generate, write_video, made = threading.Event(), Generator.generate, darkroom.write_video, []

    def note(self, shots):
        made.append(shots)
        if len(made) == 2:
            second.set()
        return generate(self, shots)

    def wait_for_the_second(*given):
        assert second.wait(30)
        write_video(*given)

    monkeypatch.setattr(Generator, "generate", note)
    monkeypatch.setattr(darkroom, "write_video", wait_for_the_second)
    assert cli("--limit 2", *large).code == 0


@pytest.mark.parametrize(("number", "statuses"), [(errno.EIO, {"error"}), (errno.ENOSPC, {"pending"})])
def test_a_failed_write_in_the_background_is_not_lost(cli, large, monkeypatch, number, statuses):
    def fail(*_):
        raise OSError(number, "the disk says no")

    with monkeypatch.context() as patch:
        patch.setattr(darkroom, "write_video", fail)
        done = cli("--limit 2", *large)
    assert done.code == 1 and "the disk says no" in done.err
    assert set(trajprobe.load_run("run").scores.status) == statuses and not list(Path("run").rglob(".partial*"))
    assert cli("--limit 2", *large).code == 0


def test_an_unreadable_first_frame_spares_the_rest_of_its_batch(cli):
    cli("--steps 1 --limit 1 --out run")
    Path("run/instances/maze/maze_lv1_000/first_frame.png").write_bytes(b"")
    assert "cannot read the image" in cli("--steps 1 --limit 2 --seeds 1 --out run").err
    assert list(trajprobe.load_run("run").scores.status) == ["ok", "error", "ok"]


def test_processes_read_what_a_thread_reads_and_a_killed_one_stops_nothing(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rate, "FEW_SAMPLES", 10)
        cli("--steps 2 --limit 10 --out thread")
    generate = Generator.generate

    def kill_the_workers(self, shots):
        while len(shots) == 2 and not (found := workers(psutil.Process())):
            time.sleep(0.01)
        for worker in found if len(shots) == 2 else []:
            worker.kill()
        return generate(self, shots)

    monkeypatch.setattr(Generator, "generate", kill_the_workers)
    assert cli("--steps 2 --limit 10 --out processes").code == 0
    pd.testing.assert_frame_equal(*(trajprobe.load_run(run).readings for run in ("thread", "processes")))


def workers(process):
    return [child for child in process.children() if child.is_running() and "spawn_main" in " ".join(child.cmdline())]


def test_workers_end_with_a_killed_command():
    script = (
        "from trajprobe.probes.workers import *; pool = worker_processes();"
        "print(pool.submit(os.getpid).result(), flush=True); threading.Event().wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        assert command.communicate(timeout=30)[0] == b""  # the pipe closes only when the worker has gone too


def test_handing_over_keeps_few_items_waiting():
    made, ahead = [], []

    def take(items):
        for item in items:
            time.sleep(0.002)
            ahead.append(len(made) - item)
        return len(ahead)

    with ThreadPoolExecutor(1) as pool:
        conveyor = Conveyor(pool, 2)
        assert isinstance(conveyor.hand_over(range(30), lambda _: 1 / 0).exception(), ZeroDivisionError)
        assert conveyor.hand_over((made.append(n) or n for n in range(30)), take).result() == 30
        assert max(ahead) <= 4


def test_ctrl_c_while_the_conveyor_is_full_ends_the_taker():
    go, ended = threading.Event(), threading.Event()

    def take(items):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        go.wait()
        list(items)
        ended.set()

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            Conveyor(pool, 2).hand_over(range(5), take)
        go.set()
        assert ended.wait(30)


def test_a_backlog_settles_in_order_and_within_its_limit():
    settled = []
    backlog = Backlog(2, lambda subject, _: settled.append(subject))
    for number in range(5):
        backlog.add(number, Future())
    assert settled == [0, 1, 2]
    backlog.finish()
    assert settled == [0, 1, 2, 3, 4]
