"""`--lora` and `--layers`, through the command line."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file, save_file

import trajprobe
from trajprobe.probes.layers import read_layers

STUDY = "--limit 2 --steps 4 --at 2,4"


def write_lora(path, seed, module="blocks.0.self_attn.o"):
    weights = load_file(next((trajprobe.MINI_WEIGHTS / "transformer").glob("*.safetensors")))
    width, source = len(weights["blocks.0.attn1.to_q.weight"]), torch.Generator().manual_seed(seed)
    shapes = {"A": (2, width), "B": (width, 2)}
    save_file(
        {f"{module}.lora_{k}.default.weight": torch.randn(v, generator=source) / 9 for k, v in shapes.items()}, path
    )


def latents(run):
    return [path.read_bytes() for path in sorted(Path(run).glob("samples/*/*/*/snapshots.safetensors"))]


def test_a_lora_is_part_of_a_runs_settings_and_of_its_branches(cli):
    write_lora("one.safetensors", 1)
    write_lora("other.safetensors", 2)
    assert cli(STUDY, "--out base").code == cli(STUDY, "--out tuned --lora one.safetensors").code == 0
    assert not set(latents("base")) & set(latents("tuned"))
    for options in ("", "--lora other.safetensors", "--lora one.safetensors --lora-scale 0.5"):
        assert "other settings" in cli(STUDY, "--out tuned", options).err
    Path("one.safetensors").rename("moved.safetensors")
    assert "already holds" in cli(STUDY, "--out tuned --lora moved.safetensors").err
    assert "differ in lora" in cli("table base tuned").out and cli("compare base tuned").code == 0

    for options in ("", "--lora other.safetensors"):
        done = cli("intervene tuned --step 2 --noise 0", options)
        assert done.code == 1 and "lora" in done.err.lower() and not Path("tuned/branches").exists()
    assert json.loads(cli("intervene tuned --step 2 --noise 0 --json --lora moved.safetensors").out)["changed"] == 0
    own, branch = (load(latents(run)[0])["step_2"] for run in ("tuned", "tuned/branches/control-step2"))
    assert torch.equal(own, branch)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model vbvr-wan2.2 --lora mine.safetensors", "its own LoRA"),
        ("--model minimax-h3 --guidance 3", "no --guidance"),
    ],
)
def test_what_a_model_does_not_take_is_refused_at_once(cli, options, cause):
    assert cause in cli("--dry-run", options).err


def test_a_lora_that_loads_nothing_makes_no_sample(cli):
    write_lora("alien.safetensors", 1, "layers.0.mixer")
    done = cli(STUDY, "--out run --lora alien.safetensors")
    assert done.code == 1 and "alien.safetensors" in done.err and not latents("run")
    assert cli(STUDY, "--out run").code == 0
    assert "alien.safetensors" in cli("doctor --model wan-mini --lora alien.safetensors").err


@pytest.mark.figures
def test_layers_are_kept_at_the_probed_steps_and_leave_the_videos(cli):
    assert cli(STUDY, "--out plain").code == cli(STUDY, "--out run --layers 5,1 --drop-latents").code == 0
    assert [one.digests for one in trajprobe.load_run("run").sample_rows] == [
        one.digests for one in trajprobe.load_run("plain").sample_rows
    ]
    (first, layers), (second, _) = map(read_layers, sorted(Path("run").glob("samples/*/*/*/layers.safetensors")))
    assert (list(layers), list(first), first[2].shape) == ([1, 5], [2, 4], (2, 3, 7, 7))
    assert (first[2] != second[2]).any() and len(trajprobe.plots.sample_layers("run", step=2).images) == 12
    assert "The norm of each video token" in Path("run/report.html").read_text()
    assert "layer 7" in cli(STUDY, "--out deep --layers 7").err and not latents("deep")
