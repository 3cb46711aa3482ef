"""Run folders that released versions wrote. They must open whole in every later one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import trajprobe
from trajprobe.probes.records import FORMAT


def released(version):
    return shutil.copytree(Path(__file__).parent / "data" / f"run-format-{version}", Path("moved"))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_run_opens_whole_and_without_torch(cli, version):
    root = released(version)
    script = (
        "import sys, trajprobe; print(trajprobe.load_run('moved').pairs.to_csv(index=False), 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [*(root / "pairs.csv").read_text().split(), "False"]
    pd.testing.assert_frame_equal(trajprobe.load_run(root).scores, pd.read_csv(root / "scores.csv"))
    (root / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert f"has format {FORMAT + 1}" in cli("table", root).err


def test_a_format_1_run_is_extended_and_rated_by_a_vlm_without_loss(cli, server):
    root = released(1)
    before = trajprobe.load_run(root)
    assert cli("--steps 4 --at 1,2,4 --limit 3 --out moved", server.options).code == 0
    after = trajprobe.load_run(root)
    assert (after.record.format, len(after.pairs)) == (FORMAT, 6)
    assert after.record.fast_paths["decoder"] == ["off", "streaming, float32"]
    pd.testing.assert_frame_equal(trajprobe.load_run(root, "rules").pairs, before.pairs)
