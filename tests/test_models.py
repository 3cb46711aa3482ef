"""The adapters' settings and placement, on the real pipeline classes."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import diffusers
import huggingface_hub
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from meters import counted_peak

import trajprobe
from trajprobe.models import ltx, needs, ram, resources, room, weights
from trajprobe.models.catalog import MODELS
from trajprobe.models.decoding import Decoder
from trajprobe.models.fast import decoder
from trajprobe.models.fit import Fit, crop
from trajprobe.models.generator import Shot
from trajprobe.models.ltx import Ltx
from trajprobe.models.minimax import MiniMax

FRAME = np.random.default_rng(0).integers(256, size=(32, 64, 3), dtype=np.uint8)


def test_wan_switches_expert_after_step_15_of_40(generator):
    ours = generator("wan2.2", "bfloat16", steps=40)
    with trajprobe.trace(ours.adapter.pipe, at=[15, 16, 20]) as trajectory:
        ours.generate([Shot(FRAME, "a maze", 0)])
    assert [one.expert for one in trajectory.snapshots().values()] == ["high_noise", "low_noise", "low_noise"]
    assert trajectory.snapshots()[20].sigma == pytest.approx(0.847, abs=1e-3)
    assert (ours.adapter.pipe.transformer_2.dtype, ours.adapter.pipe.vae.dtype) == (torch.bfloat16, torch.float32)


def test_hunyuan_steps_in_float32_around_a_bfloat16_transformer(generator):
    ours, times = generator("hunyuanvideo-1.5", "bfloat16"), []
    pipe = ours.adapter.pipe
    pipe.transformer.time_embed.time_proj.register_forward_pre_hook(lambda _, inputs: times.append(inputs[0]))
    with trajprobe.trace(pipe, at="all", view="noisy") as trajectory:
        ours.generate([Shot(FRAME, "a maze", 0)])
    assert pipe.transformer.dtype == torch.bfloat16
    assert torch.equal(torch.cat(times[::2]), pipe.scheduler.timesteps)
    for snapshot in trajectory.snapshots().values():
        assert (snapshot.latents != snapshot.latents.bfloat16()).float().mean() > 0.9


def test_ltx_has_its_makers_schedule_and_skips_a_blocks_attention(generator, monkeypatch):
    ours, outputs = generator("ltx-2"), []
    pipe = ours.adapter.pipe
    pipe.scheduler.set_shift(MODELS["ltx-2"].tiers["512p"].shift)
    monkeypatch.setitem(ltx._GUIDANCE, "spatio_temporal_guidance_blocks", ([1], None))  # the twin has two
    pipe.transformer.register_forward_hook(lambda _, inputs, output: outputs.append(output[0][-1]))
    ours.generate([Shot(FRAME.repeat(2, 0), "a maze", 0)])
    rest = 1 - 1 / (1 + (1 / np.linspace(1, 1 / 4, 4) - 1) / np.exp(2.05))
    assert pipe.scheduler.sigmas.tolist() == pytest.approx([*(1 - 0.9 * rest / rest[-1]), 0], abs=1e-5)
    assert len(outputs) == 12 and not torch.allclose(outputs[0], outputs[1], atol=1e-3)


def test_ltx_takes_a_single_step_and_a_back_end_without_masks(generator):
    ours = generator("ltx-2", steps=1, attention="flash")
    assert ours.generate([Shot(FRAME.repeat(2, 0), "a maze", 0)]).isfinite().all()


def test_minimax_reads_a_prompt_once_for_each_image(generator):
    ours, passes = generator("minimax-h3", steps=1), []
    ours.adapter._reader.text_encoder.register_forward_hook(lambda *_: passes.append(1))
    for frame, seed in [(FRAME, 0), (FRAME, 1), (255 - FRAME, 1)]:
        ours.generate([Shot(frame, "a maze", seed)])
    assert len(passes) == 2


def test_minimax_decodes_in_its_makers_half_precision_and_short_of_memory(tiny_weights):
    folder, latents = tiny_weights("minimax-h3"), torch.randn(1, 4, 7, 2, 20, generator=torch.manual_seed(0))
    exact, half = (Decoder(MiniMax.around(MiniMax.load_vae(folder, one)), say=print) for one in ("cpu", "cuda"))
    video = exact.one(latents)
    assert np.abs(half.one(latents).astype(int) - video).max() == 1
    assert (exact.use_less(), exact.use_less(), exact.name) == (True, False, "off")
    assert np.array_equal(exact.one(latents), video)


def test_ltx_decodes_in_tiles_whatever_is_left_at_the_edge(tiny_weights):
    decoder = Decoder(Ltx.around(Ltx.load_vae(tiny_weights("ltx-2"), "cpu")), say=print)
    latents = torch.randn(1, 4, 2, 4, 13, generator=torch.manual_seed(0))
    whole = decoder.one(latents)
    for side in (256, 128):
        assert decoder.use_less() and decoder.name == f"stock, tiles of {side}"
        tiled = decoder.one(latents)
        assert tiled.shape == whole.shape and np.corrcoef(tiled.ravel(), whole.ravel())[0, 1] > 0.5
    assert not decoder.use_less()


def test_a_visiting_model_has_one_layer_away_at_a_time(monkeypatch):
    model, away = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(3))), []
    home = [layer.weight.data_ptr() for layer in model]

    def note(*_):
        away.append([layer.weight.data_ptr() != own for layer, own in zip(model, home, strict=True)])

    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor.clone())
    with room.visiting(model, model[1:], torch.device("cuda")):
        for layer in model:
            layer.register_forward_pre_hook(note)
        model(torch.ones(1))
    note()
    assert away == [[True, False, False], [True, True, False], [True, False, True], [False] * 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("ltx-2 --frames 13", "8k+1 (9, 17, 25, ...)"),
        ("ltx-2 --size 64x32", "sides of 64 or more"),
        ("minimax-h3 --frames 22", "17k+5 (124, 141, 158, ...) up to 345"),
        ("minimax-h3 --guidance 3", "takes no --guidance"),
    ],
)
def test_what_a_model_cannot_do_is_refused(cli, tiny_weights, options, cause):
    done = cli("--limit 1 --model", options, "--weights", tiny_weights(options.split()[0]))
    assert done.code and cause in " ".join(done.err.split())


@pytest.mark.parametrize(("name", "key"), [("wan2.1", "pos_embed_seq_len"), ("ltx-2", "cross_attn_mod")])
def test_a_related_models_weights_are_refused(tiny_weights, tmp_path, name, key):
    config = shutil.copytree(tiny_weights(name), tmp_path / "related") / "transformer" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {key: 1}))
    with pytest.raises(ValueError, match=f"does not hold {name}.*{key}"):
        weights.check_folder(tmp_path / "related", MODELS[name], MODELS[name].choose_size(None)[1])


def test_only_what_a_study_loads_is_downloaded(monkeypatch):
    needed = ["model_index.json", "transformer/a.safetensors", "processor/a.json", "vae/a.safetensors"]
    files = [*needed, "transformer_ref/a.safetensors", "FL2VA/transformer/a.safetensors"]
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda repo, revision, **patterns: list(huggingface_hub.utils.filter_repo_objects(files, **patterns)),
    )
    assert weights.HubWeights("MiniMaxAI/MiniMax-H3", None)._snapshot() == needed


@pytest.mark.parametrize(("free", "expected"), [(84, "none"), (48, "model"), (24, "group")])
def test_offload_follows_free_memory(free, expected):
    working = needs.working_memory(MODELS["wan2.2"], 2, 832 * 480, 81)
    assert needs.choose_offload(MODELS["wan2.2"], 2, working, free * 1e9) == expected


def test_the_plan_for_a_short_clip_has_room_for_the_decoder():
    with torch.device("meta"):
        vae, latents = diffusers.AutoencoderKLWan(), torch.empty(1, 16, 5, 60, 104, dtype=torch.bfloat16)
        needed = counted_peak(lambda: sum(1 for _ in decoder.stream(vae, latents)))
    assert needs.working_memory(MODELS["wan2.2"], 2, 832 * 480, 17) == pytest.approx(needed, rel=0.1)


def test_a_numbered_gpu_becomes_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (24e9, 24e9))
    monkeypatch.setattr(torch.cuda, "get_device_name", str)
    resources.place(MODELS["wan-mini"], True, torch.device("cuda:1"), "float32", 1, 1, "group")
    assert current == [torch.device("cuda:1")]


def test_too_little_memory_or_disk_is_refused(tmp_path):
    with pytest.raises(ValueError, match="GB of RAM"):
        resources.place(
            replace(MODELS["wan2.2"], expert_billions=1e5), False, torch.device("cpu"), "bfloat16", 1, 1, None
        )
    most = 0.6 * shutil.disk_usage(tmp_path).free
    needs.require_disk({tmp_path / "not" / "yet": most})
    with pytest.raises(ValueError, match="GB of disk"):
        needs.require_disk({tmp_path / "run": most, tmp_path / "cache": most})


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    """A machine with 500 GB free and 100 GB of swap. Takes the lines of /proc, and each cgroup's files in GB."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512e9, available=500e9))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=100e9))
    monkeypatch.setattr(ram, "PROC", tmp_path)

    def make(member, root, system, groups):
        (tmp_path / "cgroup").write_text(member)
        (tmp_path / "mountinfo").write_text(rf"40 36 0:36 {root} {tmp_path}/my\040mount rw shared:1 - {system}")
        for group, files in groups.items():
            (folder := tmp_path / "my mount" / group).mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / f"memory.{name}").write_text(text.replace("G", "0" * 9) + "\n")

    return make


def test_a_slurm_jobs_limit_holds_for_its_steps_and_cached_files_count_as_free(cgroups):
    job = {"max": "64G", "current": "60G", "stat": "file 55G\nactive_file 20G\ninactive_file 30G\nshmem 5G"}
    step = {"max": "max", "current": "1G", "swap.max": "3G", "swap.current": "1G"}
    cgroups("0::/slurm/job/step", "/", "cgroup2 cgroup2 rw", {"slurm/job": job, "slurm/job/step": step})
    assert ram.main_memory() == ram.Ram(512e9, 64e9, 54e9, 56e9)
    with pytest.raises(ValueError, match=r"69 GB of RAM to load; 54 GB are free under .* limit of 64 GB"):
        resources.place(MODELS["wan2.2"], False, torch.device("cpu"), "bfloat16", 1, 1, None)
    assert (
        "54 GB" in resources.place(MODELS["wan2.2-5b"], False, torch.device("cpu"), "bfloat16", 1, 1, None).description
    )


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("32G", (32e9, 27e9, 29e9)), ("9223372036854771712", (None, 500e9, 600e9))],
)
def test_a_containers_limit_in_cgroups_version_1(cgroups, limit, expected):
    both = "34G" if limit == "32G" else limit
    stat = (
        f"hierarchical_memory_limit {limit}\nhierarchical_memsw_limit {both}\ninactive_file 1G\ntotal_inactive_file 15G"
    )
    files = {"usage_in_bytes": "20G", "memsw.usage_in_bytes": "20G", "stat": stat}
    cgroups("5:cpu:/other\n4:memory:/docker/id\n0::/", "/docker/id", "cgroup cgroup rw,memory", {"": files})
    assert ram.main_memory() == ram.Ram(512e9, *expected)


def test_without_cgroups_the_whole_machine_counts(cgroups):
    assert ram.main_memory() == ram.Ram(512e9, None, 500e9, 600e9)


def test_a_launcher_can_ask_for_needs_without_torch():
    script = "import sys, trajprobe.models.needs, trajprobe.models.loading; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert needs.ram_needed(MODELS["wan2.2"], "bfloat16") == pytest.approx(69e9, rel=0.01)


def test_weights_are_known_by_content_not_by_place(tiny_weights, tmp_path):
    copy = shutil.copytree(tiny_weights("wan2.2"), tmp_path / "moved")
    assert weights.fingerprint(copy) == weights.fingerprint(tiny_weights("wan2.2"))
    file = next(copy.glob("transformer_2/*.safetensors"))
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    assert weights.fingerprint(copy) != weights.fingerprint(tiny_weights("wan2.2"))


def test_hunyuans_720p_weights_are_not_run_with_480p_settings(tiny_weights, tmp_path):
    model, copy = MODELS["hunyuanvideo-1.5"], shutil.copytree(tiny_weights("hunyuanvideo-1.5"), tmp_path / "720")
    config = copy / "transformer" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"target_size": 960}))
    weights.check_folder(copy, model, model.choose_size("1280x720")[1])
    with pytest.raises(ValueError, match="add --size 720p"):
        weights.check_folder(copy, model, model.choose_size(None)[1])


def test_hub_weights_are_counted_and_found_offline(monkeypatch):
    files = [SimpleNamespace(file_size=size, will_download=new) for size, new in [(5, True), (7, False), (11, True)]]
    hub = weights.HubWeights("makers/model", None)

    def pretend(online, cached):
        def snapshot_download(repo, dry_run=False, **options):
            if online if dry_run else cached:
                return files if dry_run else "cached"
            raise OSError("no route\nand much advice")

        monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)

    pretend(online=True, cached=False)
    assert hub.bytes_to_fetch() == 16
    pretend(online=False, cached=True)
    assert hub.bytes_to_fetch() == 0
    pretend(online=False, cached=False)
    with pytest.raises(ValueError, match=r"makers/model from the hub \(no route\).*--weights"):
        hub.bytes_to_fetch()


@pytest.mark.parametrize(
    ("name", "size", "image", "expected"),
    [
        ("wan2.2", None, (1280, 720), (832, 480)),
        ("wan2.2", "720P", (1280, 720), (1280, 720)),
        ("wan2.2", None, (720, 1280), (480, 832)),
        ("wan2.2", "832 × 480", (512, 512), (832, 480)),
        ("wan2.2-5b", None, (1280, 720), (1280, 704)),
        ("hunyuanvideo-1.5", None, (1280, 720), (848, 480)),
        ("hunyuanvideo-1.5", None, (512, 512), (640, 640)),
        ("ltx-2", None, (1280, 720), (832, 480)),
        ("minimax-h3", None, (1280, 720), (1344, 768)),
        ("minimax-h3", None, (512, 512), (768, 768)),
        ("minimax-h3", None, (600, 800), (768, 1024)),
    ],
)
def test_frame_sizes(name, size, image, expected):
    assert MODELS[name].frame_size(MODELS[name].choose_size(size)[0], image) == expected


@given(st.integers(8, 400), st.integers(8, 400), st.sampled_from([(832, 480), (112, 112), (64, 128)]))
def test_a_fit_neither_stretches_nor_cuts(width, height, size):
    image = np.zeros((height, width, 3), np.uint8)
    image[: height // 2, : width // 2] = 255
    fit = Fit.of(image, size)
    frame, scale = fit(image), min(size[0] / width, size[1] / height)
    assert frame.shape == (size[1], size[0], 3)
    assert fit.box[2:] == pytest.approx((width * scale, height * scale), abs=0.51)
    assert crop(frame, fit.box).mean() == pytest.approx(image.mean(), abs=4)
