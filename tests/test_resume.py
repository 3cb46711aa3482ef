"""Whatever stops a study, the same command ends it with the same results. benchmarks/kills.py does this at length."""

import errno
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import torch
from kills import check, witnessed

import trajprobe
from trajprobe.models.decoding import Decoder
from trajprobe.probes import capture
from trajprobe.probes.media import write_image
from trajprobe.probes.suites.builtin import builtin_suite
from trajprobe.probes.tasks.canvas import MINI

STUDY = "--steps 2 --limit 2 --seeds 0,1"

# Forks spare each try the imports. A try signals itself at its nth opening for writing, renaming or deleting.
KILLER = """
import itertools, os, random, signal, sys
import trajprobe.analysis.report.page, trajprobe.cli, trajprobe.study_flow
import trajprobe.models.loading, trajprobe.probes.loop
trajprobe.models.loading.import_quietly()
trajprobe.analysis.report.page.figures = lambda pool: []
signal.signal(signal.SIGINT, signal.default_int_handler)
chance = random.Random(0)
for tries in itertools.count():
    left = chance.randrange(10, 30 + 3 * tries)
    number = chance.choice([signal.SIGKILL] * 2 + [signal.SIGTERM, signal.SIGINT])
    if not (child := os.fork()):
        def strike(event, arguments):
            global left
            if event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                if not (left := left - 1):
                    os.kill(os.getpid(), number)
        sys.addaudithook(strike)
        try:
            trajprobe.cli.main()
        except SystemExit as end:
            os._exit(end.code or 0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -9, 130, 143), status
    if status == 0:
        sys.exit(print(tries))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks with torch loaded")
def test_kills_between_any_two_writes_lose_nothing(cli):
    cli(STUDY, "--out alone")
    words = [sys.executable, "-c", KILLER, *STUDY.split(), "--device", "cpu", "--out", "run"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | witnessed("log"), timeout=300)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert int(done.stdout.split()[-1]) > 8 and "Stopped. Nothing finished is lost" in done.stderr
    check("run", "alone", "log")


def test_a_full_disk_at_any_write_is_named_and_is_no_samples_fault(cli, monkeypatch):
    cli(STUDY, "--out alone")
    fsync, tries = os.fsync, 0
    while tries := tries + 1:
        writes = count()

        def fill_up(descriptor, writes=writes, room=2 + 2 * tries):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fill_up)
        if (done := cli(STUDY, "--out run")).code == 0:
            break
        assert "cannot write to run: No space left on device" in done.err and not Path("run/failures").exists()
    assert tries > 4
    check("run", "alone", "log")


@pytest.mark.parametrize("model", ["wan-mini", "wan2.2"])
def test_out_of_memory_decodes_all_of_a_sample_again_with_less(cli, monkeypatch, tiny_weights, model):
    large = ("--model wan2.2 --size 288x160 --frames 5 --weights", tiny_weights(model)) if model != "wan-mini" else ()
    videos, asked = Decoder.videos, []

    def run_out_midway(self, latents):
        asked.append(len(latents))
        for number, video in enumerate(videos(self, latents)):
            if number == 1 and len(asked) == 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
            yield video

    monkeypatch.setattr(Decoder, "videos", run_out_midway)
    done = cli("--steps 3 --limit 2 --out run", *large)
    assert done.code == 0 and "memory" in done.err and asked == [3, 3, 3]
    assert list(trajprobe.load_run("run").readings.status) == ["ok"] * 6


def test_an_unreadable_image_is_its_own_samples_error(cli):
    for instance in builtin_suite(MINI, "shaded", 5, ["maze"]):
        (folder := Path("suite/mazes", instance.name)).mkdir(parents=True)
        write_image(folder / "first_frame.png", instance.first_frame())
        (folder / "prompt.txt").write_text(instance.prompt)
        (folder / "rules.json").write_text(instance.rules.model_dump_json())
    command = "--steps 2 --suite suite --out"
    cli(command, "alone")
    pictures = {path: path.read_bytes() for path in sorted(Path("suite").rglob("*.png"))[:4]}
    for path, content in pictures.items():
        path.write_bytes(content[:300])
    assert cli(command, "run --dry-run").code == 1 and not Path("run").exists()
    done = cli(command, "run")
    assert done.code == 1 and "4 samples cannot be made" in done.err and "cannot read the image" in done.out
    assert list(pd.read_csv("run/scores.csv").status) == ["error"] * 4 + ["ok"]
    for path, content in pictures.items():
        path.write_bytes(content)
    assert cli(command, "run").code == 0
    check("run", "alone", "log")


@pytest.mark.parametrize(
    ("fault", "ending", "errors"),
    [
        (lambda n: f"out of memory: {n} MB" if n % 2 else None, "10 of 19 samples have failed in the same way", 10),
        (lambda n: {1: "one thing", 2: "another", 3: "a third"}.get(n), "", 3),
    ],
)
def test_only_failures_of_one_kind_stop_a_run(cli, monkeypatch, fault, ending, errors):
    keep, calls = capture.Camera.keep, count(1)

    def fail(self, sample, snapshots):
        if text := fault(next(calls)):
            raise RuntimeError(text)
        keep(self, sample, snapshots)

    monkeypatch.setattr(capture.Camera, "keep", fail)
    done = cli("--steps 1 --limit 1 --seeds 0-23 --capture-only --out run")
    assert done.code == 1 and ending in done.err and ("Stopping" in done.err) == bool(ending)
    assert list(trajprobe.load_run("run").scores.status).count("error") == errors


def test_all_seeds_of_one_bad_instance_stop_nothing(cli, monkeypatch):
    keep = capture.Camera.keep
    monkeypatch.setattr(capture.Camera, "keep", lambda *given: 1 / (given[1].task != "maze") and keep(*given))
    done = cli("--steps 1 --limit 2 --seeds 0-11 --capture-only --out run")
    assert done.code == 1 and "Stopping" not in done.err
    assert list(trajprobe.load_run("run").scores.status) == ["error"] * 12 + ["pending"] * 12
    assert len(list(Path("run").rglob("*.safetensors"))) == 12


def test_a_changed_bit_in_the_latents_is_an_error_and_no_clip(cli):
    cli("--steps 2 --limit 2 --capture-only --out run")
    path = Path("run/samples/maze/maze_lv1_000/seed0/snapshots.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    assert "snapshots.safetensors is damaged" in cli("decode run").out
    assert list(trajprobe.load_run("run").scores.status) == ["error", "ok"]
    shutil.rmtree(path.parent)
    assert cli("--steps 2 --limit 2 --out run").code == 0 and path.read_bytes() == content


def test_the_report_is_drawn_again_only_if_it_would_differ(cli, monkeypatch):
    drawn, page = [], Path("run/report.html")
    monkeypatch.setattr("trajprobe.analysis.report.page.usual_figures", lambda pool: drawn.append(len(pool.tracks)))
    for limit in (1, 1, 2, 2):
        cli(f"--steps 2 --limit {limit} --out run")
    assert drawn == [1, 2]
    whole = page.read_bytes()
    page.write_bytes(whole[:-200])
    Path("run/pairs.csv").unlink()
    cli("rate run")
    assert page.read_bytes() == whole and Path("run/pairs.csv").exists()
    shutil.rmtree("run/instances/maze")
    cli("rate run")
    assert "is missing; run the command" in page.read_text()


def test_a_finished_run_is_resumed_without_torch(cli):
    cli("--steps 1 --limit 1 --out run")
    script = "import sys, trajprobe.cli\ntry: trajprobe.cli.main()\nfinally: print('torch' in sys.modules)"
    words = [sys.executable, "-c", script, *["--steps", "1", "--limit", "1", "--gpus", "2", "--out", "run"]]
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()[-1] == "False"
