"""Capture here, decode there, rate elsewhere."""

import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from kills import check

from trajprobe.models import loading, resources
from trajprobe.models.catalog import find_model
from trajprobe.models.ram import Ram
from trajprobe.probes.preflight import sample_bytes
from trajprobe.probes.store import RunFolder

STUDY = "--steps 3 --limit 3"


def contents(run, pattern):
    return {path.relative_to(run): path.read_bytes() for path in Path(run).rglob(pattern)}


def forbid_loading(monkeypatch):
    monkeypatch.setattr(loading, "load_generator", lambda *_: pytest.fail("the whole model was loaded"))


def test_a_run_is_captured_moved_decoded_and_rated_without_its_latents(cli, monkeypatch):
    cli(STUDY, "--out alone")
    done = cli(STUDY, "--capture-only --out cluster")
    assert done.code == 0 and "probe-trajectory decode" in done.err and not Path("cluster/clips").exists()
    forbid_loading(monkeypatch)
    assert "already holds all 3" in cli(STUDY, "--capture-only --out cluster").err
    moved = Path("cluster").rename("别处 too")
    assert cli("decode --dry-run", moved).code == 0 and not (moved / "clips").exists()
    assert cli("decode", moved).code == 0
    assert contents(moved, "*.mp4") == contents("alone", "*.mp4")
    for copy, without in {"light": "*.safetensors", "lighter": "samples"}.items():
        shutil.copytree(moved, copy, ignore=shutil.ignore_patterns(without, "readings", "*.csv", ".locks"))
        assert cli("rate", copy).code == cli(STUDY, "--out", copy).code == 0
        check(copy, "alone", "log")


@pytest.mark.slow
def test_each_large_model_is_decoded_by_its_vae_alone(cli, tiny_weights, large_model):
    options = f"--model {large_model} --size 288x160 --frames 5 --steps 2 --limit 1 --weights"
    cli(options, tiny_weights(large_model), "--out run")
    clips = contents("run", "step*.mp4")
    shutil.rmtree("run/clips")
    shutil.copytree(tiny_weights(large_model) / "vae", "copy/vae")
    assert "made with --weights" in cli("decode run").err
    assert (
        "does not hold the VAE"
        in cli("decode run --weights", tiny_weights("wan2.2-5b" if large_model == "wan2.2" else "wan2.2")).err
    )
    assert cli("decode run --weights copy").code == 0
    assert contents("run", "step*.mp4") == clips
    run = RunFolder(Path("run"))
    estimate, _ = sample_bytes(find_model(large_model), run.record().settings)
    estimate *= 4 / {"wan2.2": 16, "wan2.2-5b": 48, "hunyuanvideo-1.5": 32}[large_model]  # the twins have 4 channels
    assert run.latents(run.record().samples[0]).stat().st_size == pytest.approx(estimate, rel=0.02)


def test_decoding_fetches_only_the_vae_at_the_runs_commit(cli, tiny_weights, monkeypatch, tmp_path):
    snapshot, asked = shutil.copytree(tiny_weights("wan2.2"), tmp_path / "abc123"), []

    def snapshot_download(repo, revision, allow_patterns, dry_run=False, **_):
        asked.append((revision, {pattern.partition("/")[0] for pattern in allow_patterns}))
        return [] if dry_run else snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(resources, "main_memory", lambda: Ram(1e12, None, 1e12, 1e12))
    cli("--model wan2.2 --device cpu --size 288x160 --frames 5 --steps 1 --limit 1 --capture-only --out run")
    assert cli("decode run").code == 0 and asked[2:] == [("abc123", {"vae"})] * 2


def test_latents_are_dropped_only_beside_whole_clips(cli):
    cli(STUDY, "--out alone")
    cli("--steps 3 --limit 2 --out run")
    clip = Path("run/clips/maze/maze_lv1_000/seed0/step_02.mp4")
    clip.write_bytes(b"")
    assert "Would drop the latents of 2" in cli("decode run --drop-latents --dry-run").err
    done = cli(STUDY, "--drop-latents --out run")
    assert "Dropped the latents of 1" in done.err and "maze_lv1_000/seed0 are kept" in done.err
    assert [path.parts[2] for path in contents("run", "*.safetensors")] == ["maze_lv1_000"]
    shutil.rmtree(clip.parent)
    assert cli("decode run --drop-latents").code == 0 and not contents("run", "*.safetensors")
    shutil.rmtree(clip.parent)
    assert "1 to make of 3" in cli(STUDY, "--out run").err
    clip.with_name("clips.json").unlink()
    assert "seed0 are kept" in cli("decode run --drop-latents").err and contents("run", "*.safetensors")
    assert contents("run", "*.mp4") == contents("alone", "*.mp4")
    check("run", "alone", "log")


@pytest.mark.slow
def test_the_plan_says_how_much_disk_a_run_takes(cli, monkeypatch):
    said = cli("--steps 4 --limit 16 --out run").err
    taken = sum(path.stat().st_size for path in Path("run").rglob("*") if path.is_file())
    assert int(re.search(r"run, about (\d+) MB", said)[1]) * 1e6 == pytest.approx(taken, rel=0.4)
    monkeypatch.setattr("trajprobe.models.needs.free_disk", lambda path: 0)
    assert "--drop-latents deletes" in cli("--steps 4 --limit 17 --out run").err.partition("error:")[2]
