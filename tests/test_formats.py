"""Run folders that released versions wrote. They must open whole in every later one."""

import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pandas as pd
import pytest

import trajprobe
from trajprobe.cli import app
from trajprobe.probes.files import write_whole
from trajprobe.probes.records import FORMAT
from trajprobe.probes.store import RunFolder

DATA = Path(__file__).parent / "data"


def released(version):
    return shutil.copytree(DATA / f"run-format-{version}", Path("moved"))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_run_opens_whole_and_without_torch(cli, version):
    root = released(version)
    script = (
        "import sys, trajprobe; print(trajprobe.load_run('moved').pairs.to_csv(index=False), 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [*(root / "pairs.csv").read_text().split(), "False"]
    pd.testing.assert_frame_equal(trajprobe.load_run(root).scores, pd.read_csv(root / "scores.csv"))


def test_a_released_runs_experiments_open_and_go_on(cli):
    root = released(5)
    outcomes = (root / "interventions.csv").read_text()
    assert cli("report moved").code == 0 and (root / "interventions.csv").read_text() == outcomes
    assert len(trajprobe.plots.sample_layers(root).images) == 6
    (branch,) = json.loads(cli("intervene moved --step 3 --plant wrong --json").out)["branches"]
    assert (branch["name"], branch["n"]) == ("plant-wrong-step3", 2)


def test_every_command_refuses_a_newer_format_and_writes_nothing(cli, server):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    root = released(1)
    (root / "run.json").write_text(json.dumps({"format": FORMAT + 1, "novel": True}))
    for name in ("first_frame.png", "ground_truth.mp4"):
        write_whole(Path("suite/maze/1", name), (root / "instances/maze/maze_lv1_000" / name).read_bytes())
    Path("suite/maze/1/prompt.txt").write_text("Solve it.")
    for name in ("videos/maze/1.mp4", "steps/step_000.mp4", "steps/step_001.mp4"):
        write_whole(Path(name), Path("suite/maze/1/ground_truth.mp4").read_bytes())
    before = files()
    commands = {(one.name or one.callback.__name__).replace("_", "-") for one in app.registered_commands} - {
        "read",
        "doctor",
    }
    lines = {"compare": "moved moved", "export": "moved exported"}
    lines |= {"score": "videos --suite suite --out moved", "import": "steps --at 1,2 --prompt Solve --out moved"}
    rating = ["--out moved", "rate moved", *(f"{name} {lines[name]}" for name in ("score", "import"))]
    for line in [
        "--out moved",
        "--out moved --seeds 0,1 --prune-at 2",
        "intervene moved --step 1",
        *(f"{name} {lines.get(name, 'moved')}" for name in commands),
        *(f"{line} {rater}" for line in rating for rater in ("--rater rules", server.options)),
    ]:
        done = cli(line)
        assert done.code == 1 and f"has format {FORMAT + 1}, and this release reads up to" in done.err, line
        assert files() == before and not server.requests, line


def test_the_checksum_is_as_documented(cli):
    root = released(3)
    RunFolder(root).log("key", "person:scripted", error="é")
    newest = max(root.glob("readings/*"), key=lambda path: b"crc32" in path.read_bytes())
    for path in (root / "run.json", newest):
        text = path.read_bytes()
        assert json.loads(text)["crc32"] == f"{zlib.crc32(text.partition(b',')[2].rstrip()):08x}"
    assert RunFolder(root).record().format == FORMAT  # since an older release cannot read that line


def test_a_format_1_run_is_extended_and_rated_by_a_vlm_without_loss(cli, server):
    root = released(1)
    before = trajprobe.load_run(root)
    assert cli("--steps 4 --at 1,2,4 --limit 3 --out moved", server.options).code == 0
    after = trajprobe.load_run(root)
    assert (after.record.format, len(after.pairs)) == (FORMAT, 6)
    assert after.record.fast_paths["decoder"] == ["off", "streaming, float32"]
    pd.testing.assert_frame_equal(trajprobe.load_run(root, "rules").pairs, before.pairs)
