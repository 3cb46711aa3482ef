"""Decoding with less memory, and from the VAE alone."""

import json
import shutil
import weakref
from collections import deque
from fnmatch import fnmatch
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import twins
from meters import counted_peak, peak
from safetensors.torch import load_file, save_file

import trajprobe
from trajprobe.models import decoding, ram, room, weights
from trajprobe.models.catalog import MINI_WEIGHTS, MODELS, Sampling
from trajprobe.models.decoding import Decoder, is_out_of_memory
from trajprobe.models.decoding_alone import load_decoder
from trajprobe.models.fast import decoder as streaming
from trajprobe.models.fast.choice import Speed

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def latents_of(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def run_out(*_, **__):
    raise torch.OutOfMemoryError


@pytest.fixture(autouse=True)
def no_collection(request, monkeypatch):
    """Each takes a third of a second."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(room, "gc", SimpleNamespace(collect=lambda: 0))


@pytest.fixture
def alone(tiny_weights):
    def make(name, folder=None, dtype="float32", device="cpu", say=lambda _: None, **speed):
        folder = folder or (MINI_WEIGHTS if name == "wan-mini" else tiny_weights(name))
        return load_decoder(MODELS[name], folder, Sampling(4, 5, 1, 5, "", dtype), device, Speed(**speed), say)

    return make


@pytest.fixture
def vae_copy(tmp_path):
    def make(source):
        shutil.copytree(source / "vae", tmp_path / "only" / "vae")
        return tmp_path / "only"

    return make


def test_real_failures_to_allocate_are_recognised():
    for allocate in (lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)):
        with pytest.raises((RuntimeError, MemoryError)) as caught:
            allocate()
        assert is_out_of_memory(caught.value)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("GET was unable to find an engine to execute this computation"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (ValueError("cannot read out of memory.png"), False),
    ],
)
def test_other_libraries_failures_are_told_by_their_words(error, expected):
    assert is_out_of_memory(error) == expected


@pytest.mark.parametrize(
    ("name", "stock", "side", "expected"),
    [
        ("wan-mini", False, 7, ["one snapshot", "one frame"]),
        ("wan-mini", True, 7, ["one snapshot"]),
        ("wan2.2", False, 60, ["one frame", "tiles of 256", "tiles of 128"]),
        ("wan2.2", False, 32, ["one frame", "tiles of 128"]),
        ("wan2.2-5b", True, 44, ["tiles of 256", "tiles of 128"]),
        ("hunyuanvideo-1.5", False, 30, ["one frame", "tiles of 128"]),
        ("hunyuanvideo-1.5", True, 30, ["tiles of 128"]),
    ],
)
def test_only_ways_that_can_help_are_tried(alone, monkeypatch, name, stock, side, expected):
    said = []
    decoder = alone(name, stock=stock, say=said.append)
    monkeypatch.setattr(Decoder, "batch", run_out)
    with pytest.raises(torch.OutOfMemoryError):
        next(decoder.videos(torch.empty(7, 4, 2, 2, side)))
    assert not said
    while decoder.use_less():
        assert expected[len(said) - 1] in said[-1]
    assert len(said) == len(expected)


def ways_of(decoder, latents, meter=lambda work: work()):
    """The names, videos and meter readings down the ladder."""
    ways = []
    while not ways or decoder.use_less():
        videos = []
        reading = meter(lambda videos=videos: videos.extend(decoder.videos(latents)))
        ways.append((decoder.name, np.stack(videos).astype(int), reading))
    return zip(*ways, strict=True)


def test_a_way_has_a_new_name_if_it_changes_the_picture(alone, large_model, monkeypatch):
    monkeypatch.setattr(decoding, "TILES", (64,))
    decoder = alone(large_model)
    decoder.at_once = 2
    names, videos, _ = ways_of(decoder, latents_of(2, 4, 2, 1, 10 if large_model == "wan2.2" else 5))
    assert names == (*["streaming, float32"] * 3, "stock, tiles of 64")
    assert [np.abs(video - videos[0]).max() > 1 for video in videos] == [False, False, False, True]


@pytest.mark.parametrize(
    ("name", "stock", "shape"), [("wan-mini", False, (2, 8, 2, 4, 4)), ("wan2.2", True, (2, 4, 1, 6, 12))]
)
def test_each_way_needs_less_memory(alone, monkeypatch, name, stock, shape):
    monkeypatch.setattr(decoding, "TILES", (64,))
    decoder = alone(name, stock=stock)
    decoder.at_once = 2
    _, _, (first, second, third) = ways_of(decoder, latents_of(*shape), counted_peak)
    assert first > second > third


def test_videos_are_decoded_when_asked_for_and_never_in_two_ways(alone, monkeypatch):
    sizes, decoder = [], alone("wan-mini")
    monkeypatch.setattr(Decoder, "batch", lambda _, latents: sizes.append(len(latents)) or latents.numpy())
    decoder.at_once, latents = 3, latents_of(7, 8, 1, 1, 1)
    videos = decoder.videos(latents)
    first = next(videos)
    assert sizes == [3]
    assert np.array_equal([first, *videos], latents)
    assert sizes == [3, 3, 1]
    next(videos := decoder.videos(latents))
    decoder.use_less()
    with pytest.raises(RuntimeError, match="changed within a sample"):
        next(videos)


def test_decode_goes_down_the_ladder_and_leaves_the_pipeline_alone(tiny_weights, monkeypatch):
    pipe, latents = twins.CLASSES["wan2.2"].from_pretrained(tiny_weights("wan2.2")), latents_of(4, 1, 2, 20)
    before = dict(vars(pipe.vae))
    monkeypatch.setattr(streaming, "stream", run_out)
    with pytest.warns(UserWarning, match="ran out of memory") as warned:
        video = trajprobe.decode(pipe, latents)
    assert "tiles of 128 pixels, which changes the picture" in str(warned[-1].message)
    assert vars(pipe.vae) == before
    pipe.vae.enable_tiling(128, 128, 96, 96)
    assert np.array_equal(video, trajprobe.decode(pipe, latents, stock=True))
    monkeypatch.setattr(type(pipe.vae), "tiled_decode", run_out)
    with pytest.warns(UserWarning, match="ran out of memory"), pytest.raises(torch.OutOfMemoryError):
        trajprobe.decode(pipe, latents)


def test_only_unhooked_parts_that_fit_in_main_memory_may_leave_the_device(monkeypatch):
    device = torch.device("meta")
    first, second, hooked = (torch.nn.Sequential(torch.nn.Linear(50_000, 50_000, device=device)) for _ in range(3))
    hooked[0]._hf_hook, elsewhere = object(), torch.nn.Linear(1, 1)
    for free, expected in [(40e9, [first, second]), (25e9, [first]), (15e9, [])]:
        monkeypatch.setattr(room, "main_memory", lambda free=free: ram.Ram(free, None, free, free))
        assert room.movable([hooked, elsewhere, first, second], device) == expected
    assert room.movable([elsewhere], torch.device("cpu")) == []


def test_transformers_are_back_before_a_video_or_an_error_is_given(generator, monkeypatch):
    decoder, events, held = generator("wan2.2", stock=True, say=lambda _: None).decoder, [], weakref.WeakSet()

    def fail(*_):
        held.add(working := torch.ones(1))
        raise torch.OutOfMemoryError(working.shape)

    monkeypatch.setattr(room, "movable", lambda parts, _: parts)
    monkeypatch.setattr(torch.nn.Module, "to", lambda _, to: events.append("off" if to == "cpu" else len(held)))
    monkeypatch.setattr(Decoder, "batch", lambda _, latents: events.append("decode") or latents.numpy())
    assert decoder.use_less()
    next(decoder.videos(latents_of(2, 4, 1, 1, 1)))
    assert events == ["off", "off", "decode", "decode", 0, 0]
    monkeypatch.setattr(Decoder, "batch", fail)
    with pytest.raises(torch.OutOfMemoryError):
        next(decoder.videos(latents_of(2, 4, 1, 1, 1)))
    assert events[6:] == ["off", "off", 0, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("stock", [False, True])
def test_a_full_gpu_is_survived_and_the_transformer_stays_on_it(generator, large_model, stock):
    said = []
    made = generator(large_model, device="cuda", stock=stock, say=said.append)
    latents = latents_of(1, 4, 9, 48, 48)
    whole = made.decoder.one(latents)
    needed = peak(lambda: deque(made.decoder.videos(latents), maxlen=0))
    room.free_caches()
    allowed = torch.cuda.memory_reserved() + 0.9 * needed
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert made.decoder.one(latents).shape == whole.shape
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in said[0]
    while made.decoder.use_less():
        made.decoder.one(latents)
    assert any("off the GPU" in line for line in said)
    assert all(weight.is_cuda for weight in made.adapter.pipe.transformer.parameters())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "stock"), [("float32", False), ("bfloat16", False), ("bfloat16", True)])
def test_the_vae_alone_gives_a_studys_pixels(
    generator, alone, tiny_weights, vae_copy, large_model, monkeypatch, device, dtype, stock
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    studys = generator(large_model, dtype, device, stock=stock).decoder
    ours = alone(large_model, vae_copy(tiny_weights(large_model)), dtype, device, stock=stock)
    latents = latents_of(1, 4, 2, 1, 17 if stock and large_model == "hunyuanvideo-1.5" else 2)  # wider than its tiles
    assert ours.name == studys.name
    assert np.array_equal(ours.batch(latents), studys.batch(latents))


def _drop_a_tensor(config, tensors):
    save_file({key: value.clone() for key, value in list(load_file(tensors).items())[1:]}, tensors.with_name("new"))
    tensors.with_name("new").replace(tensors)


def _configure(**changes):
    return lambda config, _: config.write_text(json.dumps(json.loads(config.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda config, _: shutil.rmtree(config.parent), "config.json is missing"),
        (lambda config, _: config.write_text("{"), "not a valid JSON"),
        (lambda _, tensors: tensors.unlink(), "no file named"),
        (lambda _, tensors: tensors.write_bytes(tensors.read_bytes()[:-9]), "Unable to load weights"),
        (_drop_a_tensor, "lacks 1 of its tensors"),
        (_configure(_class_name="AutoencoderKL"), "holds AutoencoderKL, not AutoencoderKLWan"),
        (_configure(base_dim=8), "shape"),
    ],
)
def test_a_damaged_vae_is_one_line(alone, vae_copy, capfd, damage, cause):
    folder = vae_copy(MINI_WEIGHTS)
    damage(folder / "vae" / "config.json", next(folder.glob("vae/*.safetensors")))
    with pytest.raises(ValueError, match=cause) as caught:
        alone("wan-mini", folder)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_a_vaes_fingerprint_is_of_its_content_alone(vae_copy, tmp_path):
    copy, snapshot = vae_copy(MINI_WEIGHTS), tmp_path / "snapshot"
    with pytest.raises(ValueError, match=r"no \.safetensors"):
        weights.vae_fingerprint(snapshot)
    shutil.copytree(copy, snapshot, copy_function=lambda source, link: tmp_path.joinpath(link).symlink_to(source))
    (copy / "vae" / "._diffusion_pytorch_model.safetensors").write_text("left by a Mac")
    assert len({weights.vae_fingerprint(folder) for folder in (MINI_WEIGHTS, copy, snapshot)}) == 1
    _drop_a_tensor(None, next(copy.glob("vae/d*.safetensors")))
    assert weights.vae_fingerprint(copy) != weights.vae_fingerprint(MINI_WEIGHTS)


def test_only_the_vae_is_asked_of_the_hub(monkeypatch):
    asked, files = [], [path.relative_to(MINI_WEIGHTS).as_posix() for path in MINI_WEIGHTS.rglob("*.*")]

    def snapshot_download(repo, allow_patterns, dry_run=False, **_):
        asked.append({file for file in files if any(fnmatch(file, pattern) for pattern in allow_patterns)})
        return [] if dry_run else "cached"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    hub = weights.HubWeights("makers/model", None, vae_only=True)
    hub.bytes_to_fetch()
    hub.fetch()
    assert asked == [{"vae/config.json", "vae/diffusion_pytorch_model.safetensors"}] * 2
