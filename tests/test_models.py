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
import twins
from hypothesis import given
from hypothesis import strategies as st
from meters import counted_peak
from PIL import Image

import trajprobe
from trajprobe.models import needs, ram, resources, weights
from trajprobe.models.catalog import MODELS, WAN_NEGATIVE_PROMPT
from trajprobe.models.fast import decoder
from trajprobe.models.fast.choice import Speed
from trajprobe.models.fit import Fit, crop
from trajprobe.models.generator import Shot

FRAME = np.random.default_rng(0).integers(256, size=(32, 64, 3), dtype=np.uint8)


def test_the_adapter_gives_what_the_stock_pipeline_gives_under_the_makers_settings(
    generator, tiny_weights, large_model
):
    ours = generator(large_model, stock=True)
    stock = twins.CLASSES[large_model].from_pretrained(tiny_weights(large_model))
    if large_model == "hunyuanvideo-1.5":
        stock.scheduler.set_shift(5)
        stock.guider, stock.target_size, options = stock.guider.new(guidance_scale=6), 48, {}
    else:
        stock.scheduler = type(stock.scheduler).from_config(stock.scheduler.config, flow_shift=5)
        guidance = {"wan2.2": 3.5, "wan2.2-5b": 5}[large_model]
        options = {"height": 32, "width": 64, "guidance_scale": guidance, "negative_prompt": WAN_NEGATIVE_PROMPT}
    expected = stock(
        image=Image.fromarray(FRAME),
        prompt="a maze",
        num_frames=5,
        num_inference_steps=4,
        generator=torch.Generator().manual_seed(7),
        output_type="latent",
        **options,
    ).frames
    assert torch.equal(ours.generate([Shot(FRAME, "a maze", 7)]), expected)
    assert ours.adapter.pipe.text_encoder is None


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


@pytest.mark.parametrize(
    ("device", "offload"),
    [("cpu", "group"), *(pytest.param("cuda", way, marks=pytest.mark.gpu) for way in ("model", "group"))],
)
def test_offloading_changes_no_pixel(generator, large_model, device, offload):
    videos = []
    for way in ("none", offload):
        ours = generator(large_model, "bfloat16", device, way)
        for _ in range(2):  # the second sample starts from where a decode left the models
            with trajprobe.trace(ours.adapter.pipe) as trajectory:
                latents = ours.generate([Shot(FRAME, "a maze", 0)])
            videos.append(trajectory.video(4))
            assert np.array_equal(videos[-1], trajprobe.decode(ours.adapter.pipe, latents))
    assert all(np.array_equal(video, videos[0]) for video in videos)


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


@pytest.mark.parametrize(
    ("device", "offload"),
    [("cpu", "group"), *(pytest.param("cuda", way, marks=pytest.mark.gpu) for way in ("model", "group"))],
)
def test_accelerating_later_gives_the_generator_that_a_study_gets(generator, large_model, device, offload):
    study, later = (generator(large_model, "bfloat16", device, offload, 2, stock=stock) for stock in (False, True))
    shots = [Shot(FRAME, "a maze", 0)]
    later.generate(shots)
    later.accelerate(Speed())
    assert torch.equal(later.generate(shots), study.generate(shots))
    assert (later.fast_paths, later.decoder.name) == (study.fast_paths, study.decoder.name)
    hooks = [
        [
            getattr(vars(part).get("_diffusers_hook"), "_hook_order", [])
            for part in one.adapter.pipe.transformer.modules()
        ]
        for one in (later, study)
    ]
    assert hooks[0] == hooks[1]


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
