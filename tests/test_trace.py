"""`trace` on the real pipeline classes, loaded as a user would."""

import copy
import inspect

import numpy as np
import pipelines
import pytest
import torch
from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler, LTX2Pipeline, UniPCMultistepScheduler, WanPipeline
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import trajprobe
from trajprobe.hooks.steps import choose_steps

IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


@pytest.fixture
def load(tiny_weights):
    def load(name="wan2.2", dtype=torch.float32):
        pipe = pipelines.load(name, tiny_weights(name), dtype)
        pipe.tokenizer_max_length = pipe.tokenizer_2_max_length = 8
        return pipe

    return load


def call(pipe, seed=0, **options):
    if "Wan" in type(pipe).__name__:
        options = {"height": 32, "width": 32, "max_sequence_length": 8} | options
    options = {"image": IMAGE, "prompt": "a maze", "num_inference_steps": 6, "output_type": "latent"} | options
    return pipe(num_frames=5, generator=torch.Generator().manual_seed(seed), **options).frames


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_x0_is_the_one_that_unipc_itself_computes(load, dtype):
    pipe, own = load(dtype=dtype), {}

    def keep(pipe, index, timestep, tensors):
        own[index + 1] = pipe.scheduler.model_outputs[-1].clone()
        return {}

    with trajprobe.trace(pipe, at="all") as trajectory:
        call(pipe, callback_on_step_end=keep)
    assert list(trajectory.snapshots()) == list(own) == [1, 2, 3, 4, 5, 6]
    for step, snapshot in trajectory.snapshots().items():
        assert torch.equal(snapshot.latents, own[step])
        assert snapshot.sigma == pipe.scheduler.sigmas[step - 1]


def test_x0_under_euler_is_where_one_last_step_would_land(load):
    pipe = load("hunyuanvideo-1.5")
    sigmas = [1, 0.8, 0.5, 0.2]
    with trajprobe.trace(pipe, at="all") as trajectory:
        call(pipe, sigmas=sigmas)
    for step in (1, 2, 3):
        assert torch.equal(trajectory.snapshots()[step].latents, call(pipe, sigmas=sigmas[:step]))


def test_the_noisy_view_is_what_the_step_callback_sees(load):
    pipe, seen = load(), []
    with trajprobe.trace(pipe, at=[2], view="noisy") as trajectory:
        call(pipe, callback_on_step_end=lambda pipe, i, t, tensors: seen.append(tensors["latents"]) or {})
    assert torch.equal(trajectory.snapshots()[2].latents, seen[1])
    assert trajectory.snapshots()[2].sigma == pipe.scheduler.sigmas[2]


def test_each_snapshot_names_the_expert_that_ran(load):
    pipe, ran = load(), []
    pipe.transformer.register_forward_hook(lambda *_: ran.append("high_noise"))
    pipe.transformer_2.register_forward_hook(lambda *_: ran.append("low_noise"))
    with trajprobe.trace(pipe, at="all") as trajectory:
        call(pipe, guidance_scale=1)
    assert [snapshot.expert for snapshot in trajectory.snapshots().values()] == ran
    assert set(ran) == {"high_noise", "low_noise"}


def test_text_to_video_is_traced_too(tiny_weights):
    pipe = WanPipeline.from_pretrained(tiny_weights("wan2.2-5b"))
    with trajprobe.trace(pipe) as trajectory:
        video = pipe("a maze", height=32, width=32, num_frames=5, num_inference_steps=3, output_type="pil").frames[0]
    assert np.array_equal(trajectory.video(3, stock=True), np.stack(video))


def test_an_exception_removes_the_hooks_and_keeps_what_was_recorded(load):
    pipe = load("wan2.2-5b")
    before, signature = (set(vars(pipe)), pipe.scheduler.step), inspect.signature(pipe.scheduler.step)

    def fail(step):
        assert inspect.signature(pipe.scheduler.step) == signature
        if step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), trajprobe.trace(pipe, on_step=fail) as trajectory:
        call(pipe)
    assert pipe.scheduler.step == before[1]
    assert "prepare_latents" not in vars(pipe)
    call(pipe)
    assert list(trajectory.snapshots()) == [1, 2]
    with pytest.raises(ValueError, match=r"recorded steps are \[1, 2\]"):
        trajectory.video(3)


def test_a_users_own_wrapper_survives(load):
    pipe, calls = load(), []
    step = pipe.scheduler.step
    pipe.scheduler.step = own = lambda *args, **kwargs: calls.append(1) or step(*args, **kwargs)
    with trajprobe.trace(pipe) as trajectory:
        call(pipe)
    assert pipe.scheduler.step is own
    assert len(calls) == 6 and len(trajectory) == 1


def test_a_copy_of_a_traced_scheduler_steps_itself_unrecorded(load):
    pipe = load("hunyuanvideo-1.5")
    with trajprobe.trace(pipe) as trajectory:
        (other := copy.deepcopy(pipe.scheduler)).set_timesteps(2)
        other.step(torch.ones(1), other.timesteps[0], torch.ones(1))
    assert (other.step_index, pipe.scheduler.step_index, len(trajectory)) == (1, None, 0)


def test_ltx_from_text_is_traced_though_its_vae_takes_a_timestep(tiny_weights):
    pipe = LTX2Pipeline.from_pretrained(tiny_weights("ltx-2"))
    pipe.vae = type(pipe.vae).from_config({**pipe.vae.config, "_use_default_values": []}, timestep_conditioning=True)
    options = {"height": 64, "width": 96, "num_frames": 9, "num_inference_steps": 2, "max_sequence_length": 8}
    with trajprobe.trace(pipe) as trajectory:
        video = pipe("a maze", **options).frames[0]
    assert np.array_equal(trajectory.video(2), np.stack(video))


def test_minimax_from_text_is_traced(load):
    pipe = load("minimax-h3")
    with trajprobe.trace(pipe) as trajectory:
        video = pipe(prompt="a maze", height=32, width=64, num_inference_steps=3, output="videos")[0]
    assert np.array_equal(trajectory.video(2), np.stack(video))


class Reversed(FlowMatchEulerDiscreteScheduler):
    pass


@pytest.mark.parametrize(
    ("scheduler", "cause"),
    [
        (DDIMScheduler(), "DDIMScheduler"),
        (Reversed(), "Reversed"),
        (UniPCMultistepScheduler(), "prediction_type='epsilon'"),
        (FlowMatchEulerDiscreteScheduler(invert_sigmas=True), "invert_sigmas"),
    ],
)
def test_a_scheduler_without_a_rule_is_refused(load, scheduler, cause):
    pipe = load()
    pipe.scheduler = scheduler
    with pytest.raises(ValueError, match=f"no x0 rule.*{cause}"), trajprobe.trace(pipe):
        pytest.fail("the block must not be entered")


def test_a_step_by_another_rule_is_noticed(load):
    pipe = load()
    step = pipe.scheduler.step
    pipe.scheduler.step = lambda velocity, *args, **kwargs: step(-velocity, *args, **kwargs)
    with pytest.raises(ValueError, match="x0 rule does not hold"), trajprobe.trace(pipe):
        call(pipe)


def test_misuse_is_named(load):
    pipe = load()
    with pytest.raises(ValueError, match="step 40: there are only 6"), trajprobe.trace(pipe, at=[1, 40]):
        call(pipe)
    with trajprobe.trace(pipe) as trajectory, pytest.raises(ValueError, match="already being traced"):
        trajprobe.trace(pipe).__enter__()
    with pytest.raises(ValueError, match="nothing was recorded"):
        trajectory.video(1)
    with pytest.raises(ValueError, match="no adapter for object"):
        trajprobe.trace(object()).__enter__()
    with pytest.raises(ValueError, match="count from 1"):
        choose_steps([0, 1], 40)


@given(st.integers(1, 200))
def test_default_steps_are_the_papers_below_the_last_and_the_last(total):
    assert choose_steps(None, total) == sorted({step for step in (1, 2, 3, 4, 10, 20, total) if step <= total})
