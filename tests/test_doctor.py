"""The doctor passes correct models, fails planted faults, and survives a broken installation."""

import gc
import json
import math
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import typer
from conftest import ALL_MODELS
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from huggingface_hub import constants
from typer.testing import CliRunner

from trajprobe.cli_doctor import doctor
from trajprobe.hooks import tap
from trajprobe.models import decoding, inquiry
from trajprobe.models.adapter import Layout
from trajprobe.models.catalog import MODELS
from trajprobe.models.fast import conditions, decoder, hunyuan_blocks, support, wan_blocks
from trajprobe.models.ram import Ram
from trajprobe.models.wan import Wan
from trajprobe.probes import apart, survey

HUNYUAN = "hunyuanvideo-1.5"
STOCK_PARTS = ("ltx-2", "minimax-h3")


@pytest.fixture(autouse=True)
def short_cuts(monkeypatch):
    """Padding the prompts, filling a batch and collecting garbage would take most of the time."""
    for name, model in MODELS.items():
        monkeypatch.setitem(
            MODELS, name, replace(model, text_tokens=min(model.text_tokens, 48), batch=min(model.batch, 2))
        )
    monkeypatch.setattr(gc, "collect", lambda: 0)


def run(options):
    app = typer.Typer()
    app.command()(doctor)
    return CliRunner().invoke(app, shlex.split(options), catch_exceptions=False)


def short(model):
    side = max(32, model.least_side)
    return f"--size {side}x{side} --frames {model.frame_rule.least}"


@pytest.fixture
def checkup(tiny_weights):
    """Gives the JSON, with the names of the failed checks under `failed`."""

    def check(model, more=""):
        twin = "" if model == "wan-mini" else f"--weights '{tiny_weights(model)}' {short(MODELS[model])}"
        result = run(f"--model {model} --steps 2 --device cpu --json {twin} {more}")
        found = json.loads(result.stdout, parse_constant=pytest.fail)
        found["failed"] = [check["name"] for check in found["checks"] if not check["passed"]]
        assert (result.exit_code, found["passed"]) == ((1, False) if found["failed"] else (0, True))
        return found

    return check


def changed(monkeypatch, owner, name, change):
    """Plant a fault in what a function returns."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: change(original(*given, **named), *given))


def names(found):
    return [check["name"] for check in found["checks"]]


def expected_names(model):
    experts = ["high-noise expert", "low-noise expert"] if model == "wan2.2" else ["transformer"]
    decoder = [] if model in STOCK_PARTS else ["decoder"]
    return ["stock sample", "x0 rule", "video", "conditions", *experts, "last snapshot", "tracing", *decoder]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", ["wan-mini", *ALL_MODELS])
def test_a_correct_model_passes(checkup, model, dtype):
    found = checkup(model, f"--dtype {dtype}")
    assert (names(found), found["failed"], found["advice"]) == (expected_names(model), [], [])
    for path in ("transformer", "conditions", "decoder"):
        assert (found["fast_paths"][path] == "off") == (model in STOCK_PARTS)
    assert min(*found["step_seconds"].values(), found["decode_seconds"], found["peak_ram_bytes"]) > 0


@pytest.mark.gpu
@pytest.mark.parametrize("more", ["--dtype float32", "--offload none --compile", "--offload model", "--offload group"])
@pytest.mark.parametrize("model", ["wan-mini", *ALL_MODELS])
def test_a_correct_model_passes_on_a_gpu(checkup, model, more):
    found = checkup(model, f"--device cuda --steps 4 {more}")
    assert (names(found), found["failed"]) == (expected_names(model), [])
    assert found["peak_gpu_bytes"] > 0


def test_the_weights_are_loaded_once_and_each_check_is_printed(monkeypatch, tiny_weights):
    loads = []
    changed(monkeypatch, Wan, "load", lambda adapter, *_: loads.append(1) or adapter)
    result = run(f"--model wan2.2 --weights '{tiny_weights('wan2.2')}' --size 16x16 --device cpu --dtype float32")
    assert (result.exit_code, loads) == (0, [1])
    for text in ("17 frames, 4 steps", "ok       low-noise expert: ", ", at most ", "s a step", "All 9 checks passed."):
        assert text in result.stdout


@pytest.mark.parametrize("model", ["wan2.2-5b", HUNYUAN, *STOCK_PARTS])
@pytest.mark.slow
def test_an_x0_rule_that_is_wrong_only_in_early_steps_fails(checkup, monkeypatch, model):
    changed(monkeypatch, tap, "predict_x0", lambda x0, sample, velocity, sigma: x0 + 0.01 * velocity * (sigma > 0.99))
    found = checkup(model)
    assert found["failed"] == ["x0 rule"]
    assert "even with --stock" in found["advice"][0]


def test_an_x0_rule_that_the_tap_refuses_fails(checkup, monkeypatch):
    monkeypatch.setattr(tap, "predict_x0", lambda sample, velocity, sigma: sample + sigma * velocity)
    assert "x0 rule does not hold" in checkup("wan2.2")["checks"][-1]["error"]


def test_snapshots_without_the_5bs_image_fail(checkup, monkeypatch):
    monkeypatch.setattr(Wan, "layout", lambda _: nullcontext(Layout()))
    assert checkup("wan2.2-5b")["failed"] == ["video", "last snapshot", "decoder"]


def test_tracing_that_changes_the_output_fails(checkup, monkeypatch):
    changed(monkeypatch, tap.Step, "x0", lambda x0, step: (step.number == 1 and step.output.mul_(1.02), x0)[1])
    assert "tracing" in checkup("wan2.2", "--stock")["failed"]


@pytest.mark.parametrize(
    ("more", "gain"),
    [
        ("--dtype float32", 0.002),
        ("--offload group", 0.2),
        ("", math.nan),
        pytest.param("--device cuda --offload group", 0.2, marks=pytest.mark.gpu),
        pytest.param("--device cuda --offload model", 0.2, marks=pytest.mark.gpu),
    ],
)
def test_one_faulty_block_of_one_expert_fails(checkup, monkeypatch, more, gain):
    experts = []
    changed(monkeypatch, wan_blocks, "install", lambda _, expert, compiler: experts.append(expert))
    changed(monkeypatch, wan_blocks, "_block", lambda x, block, *_: x + gain * x.roll(1, -1) if faulty(block) else x)

    def faulty(block):
        return block is experts[1].blocks[0]

    found = checkup("wan2.2", more)
    assert found["failed"] == ["low-noise expert", *["a study's sample"] * math.isnan(gain)]
    assert [advice[:12] for advice in found["advice"]] == ["Give --stock"]


def test_a_faulty_rotary_embedding_fails_unless_the_fast_paths_are_off(checkup, monkeypatch):
    monkeypatch.setattr(hunyuan_blocks, "rotate", lambda x, rotary: x)
    assert checkup(HUNYUAN, "--dtype float32")["failed"] == ["transformer"]
    found = checkup(HUNYUAN, "--dtype float32 --stock")
    assert (names(found), found["failed"]) == (["stock sample", "x0 rule", "video", "last snapshot", "tracing"], [])


def test_conditions_left_over_from_another_image_fail(checkup, monkeypatch):
    def remember_for_ever(vae):
        encode, known = vae.encode, []
        vae.encode = lambda videos: (known or known.append(encode(videos)) or known)[0]

    monkeypatch.setattr(conditions, "remember_last_images", remember_for_ever)
    assert checkup("wan2.2", "--dtype float32")["failed"] == ["conditions"]


@pytest.mark.parametrize(
    ("model", "fault"),
    [("wan2.2", lambda x: x.roll(1, 2)), (HUNYUAN, lambda x: x.flip(1)), ("wan2.2-5b", lambda x: x * math.nan)],
)
def test_a_wrong_decoder_fails(checkup, monkeypatch, model, fault):
    changed(monkeypatch, decoder, "stream", lambda pieces, *_: map(fault, pieces))
    found = checkup(model)
    assert found["failed"] == ["decoder"]
    assert "Give --stock" in found["advice"][0]


def test_a_wrong_scale_of_the_latents_fails(checkup, monkeypatch):
    monkeypatch.setattr(Wan, "denormalise", lambda _, latents: latents)
    assert checkup("wan2.2")["failed"] == ["video", "decoder"]


@pytest.mark.parametrize(("kind", "method"), [(WanTransformer3DModel, "forward"), (AutoencoderKLWan, "decode")])
def test_nan_from_the_stock_model_is_not_blamed_on_the_fast_paths(checkup, monkeypatch, kind, method):
    changed(monkeypatch, kind, method, lambda result, *_: (result[0] * math.nan,))
    found = checkup("wan2.2")
    assert found["failed"] == [{"forward": "stock sample", "decode": "video"}[method]]
    assert "weights" in found["advice"][0]


def test_running_out_of_memory_is_a_failure_with_its_own_advice(checkup, monkeypatch):
    def block(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(wan_blocks, "_block", block)
    found = checkup("wan2.2")
    assert found["failed"] == ["fast paths"]
    assert "--offload" in found["advice"][0]


def test_a_decoder_that_needs_tiles_is_short_of_memory_and_not_wrong(checkup, monkeypatch):
    def stream(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(decoder, "stream", stream)
    monkeypatch.setattr(decoding, "TILES", (32,))
    found = checkup("wan2.2", "--size 48x16")
    assert (found["failed"], found["advice"][0][:15]) == (["decoder"], "Memory ran out.")
    assert "tiles" in found["checks"][-1]["error"]


def test_a_tiling_vae_is_compared_without_its_tiles(checkup, monkeypatch):
    def tiling(adapter, *_):
        adapter.pipe.vae.enable_tiling(32, 32, 24, 24)
        return adapter

    changed(monkeypatch, Wan, "load", tiling)
    assert checkup("wan2.2", "--size 48x16 --frames 21 --dtype float32")["failed"] == []


@pytest.mark.parametrize(("options", "message"), [("--size 720p", "needs --model"), ("--model sora", "unknown model")])
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(options)


@pytest.fixture
def here(monkeypatch, tmp_path):
    """The survey asks its questions in this process, where they can be mocked and may not use the network."""

    def ask(function, *arguments):
        try:
            return function(*arguments)
        except RuntimeError as error:
            raise ValueError(error) from error

    monkeypatch.setattr(survey, "apart", lambda: nullcontext(ask))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the survey used the network"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("the survey used the network"))


def test_the_survey_tries_each_back_end_and_notes_an_unknown_diffusers(here, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(support, "CHECKED_DIFFUSERS", ("0.1",))
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run("")
    assert result.exit_code == 0
    for text in ("native: usable", "cudnn: does not run on cpu: ", "off, as the fast paths know", "no sbatch"):
        assert text in result.stdout
    assert result.stdout.count("needs a CUDA GPU") == sum(len(model.tiers) for model in MODELS.values()) - 1


def test_the_survey_says_what_fits_a_gpu_in_a_job(here, monkeypatch, tmp_path):
    def memory(device):
        if device == "cuda:0":
            raise RuntimeError("CUDA error: device busy")
        return 47e9, 48e9

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A40")
    monkeypatch.setattr(torch.cuda, "mem_get_info", memory)
    monkeypatch.setattr(inquiry, "attention_seconds", lambda *_: 0.01)
    monkeypatch.setattr(survey, "main_memory", lambda: Ram(512e9, 64e9, 60e9, 60e9))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 30e9))
    repo = tmp_path / "hub" / "models--Wan-AI--Wan2.2-TI2V-5B-Diffusers"
    repo.mkdir(parents=True)
    (repo / "blob").write_bytes(bytes(100))
    (repo / "link").symlink_to(repo / "blob")
    result = run("--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["problems"]) == (1, ["cuda:0 cannot be used: CUDA error: device busy"])
    assert found["attention_device"] == "cuda:1"
    _, wan, _, five_b, _, hunyuan_720p, *_ = found["models"]
    assert (five_b["fits"], five_b["offload"], five_b["cached"]) == (True, "none", 100)
    assert (wan["fits"], wan["offload"]) == (False, "model")
    assert wan["obstacles"] == [
        "needs about 69 GB of RAM to load; 60 GB are free under this job's or container's limit of 64 GB",
        "needs 69 GB or more in the hub's cache; 30 GB are free",
    ]
    assert hunyuan_720p["obstacles"][0] == "needs about 63 GB on the GPU; 47 GB are free"
    text = run("").stdout
    assert "cuda:1: A40, 47 GB free of 48 GB" in text
    assert "wan2.2-5b at 720p: fits, with --offload none" in text


@pytest.mark.gpu
def test_the_survey_finds_a_real_gpu():
    found = json.loads(run("--json").stdout)
    assert found["gpus"][0]["name"] == torch.cuda.get_device_name(0)
    assert (found["attention_device"], found["attention"]["native"]["usable"]) == ("cuda:0", True)


def test_broken_libraries_are_reported(tmp_path):
    (tmp_path / "torch.py").write_text("import os; print('noise', flush=True); os.kill(os.getpid(), 9)")
    (tmp_path / "av.py").write_text("raise ImportError('libavcodec.so is missing')")
    script = (
        "import typer; from trajprobe.cli_doctor import doctor; from trajprobe.probes import survey\n"
        "survey.LIBRARIES = {name: name for name in ('torch', 'av', 'safetensors')}; typer.run(doctor)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script, "--json"], env=environment, capture_output=True, text=True)
    found = json.loads(result.stdout)
    assert found["problems"] == [
        "torch cannot be imported: it ended its process (Killed)",
        "av cannot be imported: ImportError: libavcodec.so is missing",
    ]
    assert (result.returncode, len(found["models"])) == (1, sum(len(model.tiers) for model in MODELS.values()))


def test_a_question_that_hangs_is_given_up(monkeypatch):
    with apart.apart() as ask:
        with monkeypatch.context() as hurried, pytest.raises(ValueError, match="no answer"):
            hurried.setattr(apart, "PATIENCE", 0.01)
            ask(time.sleep, 600)
        assert ask(abs, -2) == 2
