"""Best-of-N: its counts on scripted readings, and pruned studies and ensembles of wan-mini."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scripted import scripted_run

import trajprobe
from trajprobe.analysis.best_of import BestOf, Costs
from trajprobe.probes.capture import _times
from trajprobe.probes.store import RunFolder


def seeded(root, *instances):
    courses = {
        ("maze", "lv1", f"m{n}", seed): one for n, seeds in enumerate(instances) for seed, one in enumerate(seeds)
    }
    return trajprobe.load_run(scripted_run(root, courses, at=[10, 40]))


def figures(done):
    assert done.code == 0, done.err
    return {(one["row"], one["column"]): one for one in json.loads(done.out)["figures"]}


def finals(root):
    run = RunFolder(Path(root))
    return {sample: load_file(run.latents(sample))["step_8"].tobytes() for sample in run.record().samples}


def test_success_and_compute(cli, monkeypatch):
    seeded("run", ["AA", "ur", "sA", "rA"], ["AA", "AA", "AA", "Ar"], ["AA", "uA", "rr", "rr"], ["rr", "rr"])
    found = figures(cli("best-of run --json"))
    rows = ["plain 1", "plain 2", "plain 4", "plain until_right", "10 1", "10 2"]
    assert [found[row, "success"]["count"] for row in rows] == [0, 1, 3, 3, 1, 1]
    assert [found[row, "compute"]["value"] for row in rows] == pytest.approx([25, 50, 100, 75, 43.75, 62.5])
    assert found["10 1", "gain"]["value"] == -66.7
    text = cli("best-of run").out
    assert "in denoising steps alone" in text and "1 instances are left out" in text
    monkeypatch.setattr(Costs, "of", lambda runs: Costs(5, 1, 7, 3, True))
    assert figures(cli("best-of run --json"))["10 1", "compute"]["value"] == pytest.approx((4 * 25 + 45) / 2.2)


def test_a_chosen_seed_that_is_not_read_yet_is_no_loss(cli):
    seeded("run", ["rr", "Ar"], ["r!", "Ar"])
    found = cli("best-of run --json")
    assert "chosen seeds are not finished" in found.out
    assert all(one["value"] is None for one in json.loads(found.out)["figures"] if one["column"] == "gain")


def test_the_start_of_a_call_is_not_spread_over_its_steps():
    assert _times([0, 12, 14, 16], 0) == {"seconds": 2, "start": 10}
    assert _times([0, 10, 10.5, 12.5], 2) == {"seconds": 2, "start": 10.5}
    assert _times([0, 12], 0) == _times([0, 10, 11], 2) == {}


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.text("rsuA", min_size=2, max_size=2), min_size=3, max_size=3), min_size=1, max_size=3))
def test_pruning_never_beats_finishing_every_seed(tmp_path_factory, instances):
    found = BestOf.of(seeded(tmp_path_factory.mktemp("run"), *instances))
    one, two = (policy for policy in found.policies if policy.step)
    assert one.success.count <= two.success.count <= found.plain.success.count and one.compute < two.compute < 100
    assert found.plain.success.count == sum(any(course[1] == "r" for course in seeds) for seeds in instances)


@pytest.mark.figures
def test_a_pruned_study_finishes_the_very_samples_of_a_plain_one(cli, monkeypatch):
    study = "--limit 2 --seeds 0-3 --steps 8"
    assert cli(study, "--at 3,8 --out plain").code == 0
    done = cli(study, "--prune-at 3 --out pruned")
    assert done.code == 0 and "Best of 4 seeds" in done.out and "s to decode a clip" in done.out
    whole, chosen = finals("plain"), finals("pruned/finished")
    assert len(chosen) == 2 and chosen.items() <= whole.items()
    plain, pruned = (figures(cli("best-of --json", name)) for name in ("plain", "pruned"))
    assert plain["3 1", "success"] == pruned["3 1", "success"] and ("3 2", "success") not in pruned
    assert "Best of 4 seeds" in Path("pruned/report.html").read_text()
    assert "they are not typical" in cli("table pruned/finished").out

    assert "6 to make of 16" in cli(study, "--prune-at 3 --keep 4 --out pruned --dry-run").err
    assert cli(study, "--prune-at 3 --keep 4 --out pruned").code == 0
    assert finals("pruned/finished") == whole
    assert len(trajprobe.plots.success_by_compute("pruned").lines) == 3
    monkeypatch.setattr("trajprobe.models.loading.load_generator", pytest.fail)
    assert cli(study, "--prune-at 3 --out pruned --drop-latents").code == 0 and not Path("pruned/tapes").exists()
    assert "other settings" in cli(study, "--prune-at 4 --out pruned").err


def test_an_ensemble_is_another_run_of_the_same_samples(cli):
    study = "--limit 2 --steps 8 --at 2,8"
    assert cli(study, "--out plain").code == cli(study, "--ensemble 2 --ensemble-steps 2 --out mean").code == 0
    assert not finals("plain").items() & finals("mean").items()
    assert "an ensemble of 2 draws" in cli("compare plain mean").out
    assert "differ in ensemble" in cli("table plain mean").out
    assert "other settings" in cli(study, "--ensemble 3 --out mean").err
    assert "only a plain study" in cli("intervene mean --step 3").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--prune-at 4", "give several"),
        ("--seeds 0-3 --prune-at 40", "before the last"),
        ("--seeds 0-3 --prune-at 4 --keep 5", "from 1 to the 4 seeds"),
        ("--seeds 0-3 --keep 1", "needs --prune-at"),
        ("--seeds 0-3 --prune-at 4 --capture-only", "must decode"),
        ("--seeds 0-3 --prune-at 4 --ensemble 2", "takes no"),
        ("--ensemble 1", "from 2 to"),
        ("--ensemble 2 --ensemble-steps 40", "fewer than"),
        ("--ensemble-steps 2", "needs --ensemble"),
    ],
)
def test_bad_options(cli, options, cause):
    done = cli("--limit 1", options)
    assert done.code == 1 and cause in done.err and not Path("runs").exists()
