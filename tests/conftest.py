import gc
import os
import shlex
import shutil
import signal
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from trajprobe.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the tests that send it would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Two processes run the tests, and PyTorch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

LARGE_MODELS = ["wan2.2", "wan2.2-5b", "hunyuanvideo-1.5"]  # those with every fast path
ALL_MODELS = [*LARGE_MODELS, "wan2.1", "ltx-2", "minimax-h3"]


def pytest_unconfigure():
    gc.unfreeze()  # or Triton prints its objects as leaks


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs CUDA")


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each study collects garbage, and would walk all that earlier tests have imported and cached."""
    gc.collect()
    gc.freeze()


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path, request):
    """Run the command line in this process, inside the test's own folder. Strings are split; paths stay whole.

    Reports get their figures, which take seconds, only in tests marked `figures`.
    """
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("trajprobe.analysis.report.page.figures", lambda pool: [])

    def run(*parts):
        words = [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]
        monkeypatch.setattr(sys, "argv", ["probe-trajectory", *words])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        return Outcome(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """The folder of a large model's tiny twin, by name, or of the one with `real` widths."""

    @cache
    def folder(name, real=False):
        import pipelines

        path = tmp_path_factory.mktemp("weights")
        pipelines.save(name, path, real)
        return path

    return folder


@pytest.fixture
def generator(tiny_weights):
    """Makes a tiny twin ready to sample the prompts "a maze" and "another, longer one"."""
    from trajprobe.models.catalog import MODELS, Sampling
    from trajprobe.models.families import FAMILIES
    from trajprobe.models.fast.choice import Speed
    from trajprobe.models.generator import Generator
    from trajprobe.models.resources import Placement

    def make(name, dtype="float32", device="cpu", offload="none", steps=4, say=pytest.fail, real=False, **speed):
        model = MODELS[name]
        sampling = Sampling(steps, model.frame_rule.least, model.guidance, 5, model.negative_prompt, dtype)
        adapter = FAMILIES[model.family].load(tiny_weights(name, real), sampling, device)
        placement, prompts = Placement(device, offload, device, ""), ["a maze", "another, longer one"]
        return Generator(adapter, model, sampling, placement, Speed(**speed), prompts, say)

    return make


@pytest.fixture(params=LARGE_MODELS)
def large_model(request):
    return request.param


@pytest.fixture(scope="session")
def real_clips():
    """Other people's clips, which may not be redistributed and so lie beside the repository."""
    path = Path(__file__).parents[2] / "shared" / "clips"
    if not path.is_dir():
        pytest.skip("the real clips are not beside the repository")
    return path


@pytest.fixture
def server(monkeypatch):
    """A scripted VLM on loopback. Retries wait only where it asks for that."""
    from mock_judge import MockJudge

    from trajprobe.probes.vlm import calls

    monkeypatch.setattr(calls, "BACKOFF", (0.001,) * len(calls.BACKOFF))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with MockJudge() as judge:
        yield judge


@pytest.fixture(scope="module")
def browser():
    """By module, since Playwright keeps an event loop running that other tests' libraries trip over."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A tab in which any uncaught script error fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(15_000)
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
