"""Real models' clips and real instances. Skipped unless they lie beside the repository."""

import csv
import json

import cv2
import numpy as np
import pytest

import trajprobe
from trajprobe.probes.media import read_frames
from trajprobe.probes.rules import read_clip
from trajprobe.probes.task_rules import MazeRules, PickRules


def test_read_agrees_with_every_maze_verdict(cli, real_clips):
    verdicts = list(csv.DictReader((real_clips / "mazes/verdicts.tsv").read_text().splitlines(), delimiter="\t"))
    assert verdicts
    for row in verdicts:
        colours = f"--agent '{row['agent']}' --goal '{row['goal']}' --floor '{row['floor']}'"
        done = cli("read", real_clips / "mazes" / row["file"], "--task maze --json", colours)
        assert json.loads(done.out)["state"] == row["state"], row["file"]


@pytest.mark.parametrize(
    ("name", "box", "rules"),
    [
        ("multi_path10", (100, 160, 700, 700), PickRules(target=(0.71, 0.73))),
        ("multi_path4", (94, 160, 712, 700), PickRules(target=(0.5, 0.5))),
        ("self_correction4", (82, 260, 500, 500), MazeRules(agent="orange", goal="red", floor="white")),
    ],
)
def test_a_real_first_step_shows_several_candidates(real_clips, name, box, rules):
    def panel():
        left, top, width, height = box
        for frame in read_frames(real_clips / "step_panels" / f"{name}.mp4"):
            image = cv2.resize(frame, (1820, 1024))[top : top + height, left : left + width].copy()
            red, green, blue = image.astype(int).transpose(2, 0, 1)
            mint = (green - red > 40) & (blue - red > 25) & (green > 150) & (green - blue > 20)  # the page's arrows
            yield cv2.inpaint(image, cv2.dilate(mint.astype(np.uint8), np.ones((9, 9))), 2, cv2.INPAINT_NS)

    assert read_clip(panel, rules)[0].state == "several"


@pytest.mark.slow
def test_vbvr_instances_are_captured_and_decoded(cli, real_clips, tiny_weights, large_model):
    options = f"--model {large_model} --steps 3 --size 64x64 --frames 5 --out run --weights"
    done = cli(options, tiny_weights(large_model), "--suite", real_clips / "vbvr")
    run = trajprobe.load_run("run")
    assert done.code == 0 and "--rules FILE" in done.out
    assert list(run.scores.status) == ["unrated"] * 5
    assert all((run.path / clip).is_file() for clip in run.readings["clip"])
