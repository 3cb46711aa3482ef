"""Edits, tapes and ensembles on every family's real pipeline, with tiny weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ALL_MODELS
from hypothesis import given
from hypothesis import strategies as st

import trajprobe
from trajprobe.hooks.edits import noised
from trajprobe.hooks.replay import joined, part
from trajprobe.models.generator import Shot
from trajprobe.models.shooting import encoded, ensemble, shoot
from trajprobe.models.steering import derived_seed, plant
from trajprobe.probes.tapes import read_tape, write_tape

PICTURE = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
SHOT, STEPS = Shot(PICTURE, "a maze", 1), 8
DEVICES = [
    pytest.param("cpu", "float32", "none"),
    *(pytest.param("cuda", "bfloat16", offload, marks=pytest.mark.gpu) for offload in ("none", "model", "group")),
]


def latents(made, at, view="x0", shot=SHOT, **options):
    return {step: one.latents for step, one in shoot(made, [shot], at, view, **options)[0].items()}


def counting(made):
    passes = []
    for network in made.adapter.transformers():
        network.register_forward_hook(lambda *_: passes.append(1))
    return passes


@pytest.fixture(params=ALL_MODELS)
def large_model(request):
    return request.param


@pytest.mark.parametrize(("device", "dtype", "offload"), DEVICES)
def test_a_branch_from_a_tape_is_exact_and_without_noise_is_its_control(
    generator, large_model, tmp_path, device, dtype, offload
):
    made, tape, at = generator(large_model, dtype, device, offload, steps=STEPS), [], [3, STEPS]
    passes = counting(made)
    plain = latents(made, at)
    each = len(passes) // STEPS
    latents(made, [2], tape=tape, taped=2)
    write_tape(tmp_path, tape)
    passes.clear()
    tape = read_tape(tmp_path)
    assert torch.equal(latents(made, at, tape=tape, taped=3)[STEPS], plain[STEPS])
    assert len(passes) == each * (STEPS - 2) and len(tape) == 3

    control = latents(made, at, edit=trajprobe.Edit([3]))
    none, fresh = (latents(made, at, edit=trajprobe.add_noise([3], one), tape=tape, taped=3) for one in (0, 1))
    assert torch.equal(none[STEPS], control[STEPS]) and torch.equal(fresh[3], plain[3])
    assert (fresh[STEPS] - control[STEPS]).float().std() > 0.3


def test_an_edit_holds(generator, large_model, monkeypatch):
    def kept():
        shift = trajprobe.Edit([3], lambda step, _: step.output.add_(0.5))
        edited, control = (latents(made, [4], "noisy", edit=edit)[4] for edit in (shift, trajprobe.Edit([3])))
        return float((edited - control)[:, :, 1:].mean() / 0.5)

    made = generator(large_model, steps=40)
    assert kept() == pytest.approx(1, abs=0.03)
    monkeypatch.setattr("trajprobe.models.tracing.forget_history", lambda scheduler: None)
    if "UniPC" in type(made.adapter.pipe.scheduler).__name__:
        assert kept() < 0.05


def test_noise_in_one_frame_leaves_the_others_and_a_plant_takes_the_predictions_place(generator, large_model):
    made, seen = generator(large_model, steps=STEPS), {}

    def watched(edit):
        def change(step, layout):
            before, x0 = layout.complete(step.output).clone(), layout.complete(step.x0()).clone()
            edit.change(step, layout)
            seen.update(moved=layout.complete(step.output) - before, x0=x0, signal=1 - step.next_sigma)

        return trajprobe.Edit([5], change)

    latents(made, [5], edit=watched(trajprobe.add_noise([5], 1, frame=2)))
    assert seen["moved"].abs().amax((0, 1, 3, 4)).nonzero().tolist() == [[1]]
    clean = encoded(made, np.stack([np.roll(PICTURE, 4 * n, 0) for n in range(made.sampling.frames)]))
    assert not torch.equal(clean, encoded(made, np.stack([PICTURE] * made.sampling.frames)))  # the same first frame
    latents(made, [5], edit=watched(plant({5: clean})))
    torch.testing.assert_close(seen["moved"][:, :, 1:], (seen["signal"] * (clean - seen["x0"]))[:, :, 1:])


def test_an_ensemble_is_its_members_stepped_side_by_side(generator):
    made = generator("wan2.2", steps=STEPS)
    members, means = [SHOT, *(replace(SHOT, noise_seed=derived_seed(1, n)) for n in (1, 2))], {}
    for step in (1, 2):
        means[step] = torch.stack([latents(made, [step], shot=one, edit=plant(means))[step] for one in members]).mean(0)
    expected, passes = latents(made, [STEPS], edit=plant(means))[STEPS], counting(made)
    edit, tape = ensemble(made, [SHOT], 3, 2)
    assert torch.equal(latents(made, [STEPS], edit=edit, tape=tape, taped=2)[STEPS], expected)
    assert len(passes) == 2 * (STEPS + 2 * 2)
    assert not torch.equal(expected, latents(made, [STEPS], edit=trajprobe.Edit([1, 2]))[STEPS])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda: trajprobe.add_noise([1], 1.5), "from 0 to 1"),
        (lambda: trajprobe.add_noise([1], 1, frame=9), "no latent frame 9"),
        (lambda: trajprobe.add_noise([1], 1, seeds=[0, 1]), "a seed for each"),
        (lambda: trajprobe.add_noise([4], 1), "the last"),
        (lambda: trajprobe.add_noise([7], 1), "after step 7"),
    ],
)
def test_an_edit_that_cannot_be_made_is_refused(generator, edit, cause):
    with pytest.raises(ValueError, match=cause):
        latents(generator("wan2.2"), [4], edit=edit())


@given(st.floats(0, 1))
def test_noise_keeps_the_variance(amount):
    one, other = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0))
    assert float(noised(one, other, amount).std()) == pytest.approx(1, abs=0.02)
    assert torch.equal(noised(one, other, 0), one) and torch.equal(noised(one, other, 1), other)


def test_a_batchs_tape_is_its_videos_and_a_damaged_one_is_not_played(tmp_path):
    tape = [[(torch.rand(3, 2), torch.rand(3, 1)) for _ in range(2)] for _ in range(12)]
    for row, length in enumerate((12, 11, 12)):
        write_tape(tmp_path / str(row), part(tape, row, 3)[:4])
        write_tape(tmp_path / str(row), part(tape, row, 3)[:length])
    torch.testing.assert_close(joined([read_tape(tmp_path / name) for name in "012"]), tape[:11], rtol=0, atol=0)
    (path,) = (tmp_path / "0").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert read_tape(tmp_path / "0") == [] and not path.exists()
