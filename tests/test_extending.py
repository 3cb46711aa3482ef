"""The examples of docs/extending.md, run as the page gives them, and what guards a plugin's results."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import readings_of

import trajprobe
from trajprobe.extend import Model, Reading, Record, add_model, add_rater, add_task
from trajprobe.models import plugins
from trajprobe.models.catalog import MODELS
from trajprobe.probes import rate
from trajprobe.probes.rater_registry import RATERS, checked_reading
from trajprobe.probes.store import RunFolder
from trajprobe.probes.task_registry import TASKS

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
FILES = dict(re.findall(r"In `(\w+\.py)`:\n\n```python\n(.*?)```", PAGE, re.S))
SCRIPTS = dict(zip(FILES, re.findall(r"```sh\n(.*?)```", PAGE, re.S), strict=True))


@pytest.fixture(autouse=True)
def restart(monkeypatch, tmp_path):
    """Forgets every plugin, as a new process would."""
    before = [(registry, dict(registry)) for registry in (MODELS, TASKS, RATERS)]

    def forget(named=""):
        for registry, content in before:
            registry.clear()
            registry.update(content)
        for name in [name for name in sys.modules if name.startswith("trajprobe_plugin_")]:
            del sys.modules[name]
        if families := sys.modules.get("trajprobe.models.families"):
            families.FAMILIES.pop("euler-wan", None)
        plugins._tried.clear()
        plugins._deferred.clear()
        monkeypatch.setenv(plugins.VARIABLE, named)

    monkeypatch.chdir(tmp_path)
    for name, code in FILES.items():
        Path(name).write_text(code)
    yield forget
    forget()


def test_a_study_traces_with_the_plugins_own_adapter(cli, restart):
    own = "        def expert(self, timestep):\n            return 'mine'\n\n    return EulerWan"
    Path("euler.py").write_text(FILES["euler.py"].replace("    return EulerWan", own))
    restart("euler.py")
    assert cli("--model euler-mini --limit 1 --steps 2 --out run --weights", trajprobe.MINI_WEIGHTS).code == 0
    assert set(trajprobe.load_run("run").readings.expert) == {"mine"}


@pytest.fixture
def follow(cli, restart):
    """Runs an example's shell lines, and gives each command's output."""

    def run(name):
        outputs = []
        for line in SCRIPTS[name].splitlines():
            if line.startswith("export"):
                restart(line.partition("=")[2])
            elif line.startswith("probe-trajectory"):
                done = cli(line.partition(" ")[2].replace("$WEIGHTS", str(trajprobe.MINI_WEIGHTS)))
                assert done.code == 0, done.err
                outputs.append(done.out)
            elif not line.startswith("WEIGHTS="):
                subprocess.run(line, shell=True, check=True)
        return outputs

    return run


def edit(name, old, new):
    assert old in FILES[name]
    Path(name).write_text(FILES[name].replace(old, new))


def test_a_task_is_rated_with_its_plugin_and_shown_without(cli, follow, restart, monkeypatch):
    _, read = follow("fill.py")
    assert read.split()[:2] == ["state", "right"]
    rules = json.loads(Path("runs/fill/instances/fill/fill_lv1_000/instance.json").read_text())["rules"]
    Path("rules.json").write_text(json.dumps(rules))
    truth = cli("read runs/fill/instances/fill/fill_lv1_000/ground_truth.mp4 --rules rules.json --json")
    assert json.loads(truth.out)["final"] == 1

    restart()
    run = trajprobe.load_run("runs/fill")
    assert (len(run.pairs), set(run.verdicts.domain)) == (3, {"spatiotemporal_dynamics"})
    assert [cli(command, "runs/fill").code for command in ("table", "report", "rate")] == [0, 0, 0]

    edit("fill.py", "version=1", "version=2")
    restart("fill.py")
    monkeypatch.setattr(rate, "FEW_SAMPLES", 0)  # so other processes must find the plugin
    monkeypatch.setattr("trajprobe.probes.workers.DECODERS", 1)
    before = readings_of(RunFolder(Path("runs/fill")))
    assert cli("rate runs/fill").code == 0
    after = readings_of(RunFolder(Path("runs/fill")))
    assert len(after) == 6
    assert all(one.key != before[place].key and one.reading and one.seconds > 0 for place, one in after.items())

    restart()
    for log in Path("runs/fill/readings").iterdir():
        log.unlink()
    assert "to rate the task fill by the rules, its plugin is needed" in cli("rate runs/fill").err


def test_a_rater_stands_beside_the_rules_and_its_failures_are_no_labels(cli, follow, restart):
    follow("fill.py")
    assert "Columns: plugin:ending@1" in follow("ending.py")[1]

    restart()
    run = trajprobe.load_run("runs/fill")
    assert (run.record.rater, len(run.pairs)) == ("plugin:ending@1", 3)
    assert run.verdicts.comp.isna().all() and run.verdicts.strict.notna().all()
    assert [cli(command, "runs/fill --rater ending").code for command in ("table", "report")] == [0, 0]
    assert "name it with --rater" in cli("rate runs/fill").err
    assert plugins.VARIABLE in cli("rate runs/fill --rater ending").err

    edit("ending.py", 'add_rater("ending", read, version=1)', 'add_rater("ending", lambda *_: 1 / 0, version=2)')
    restart("ending.py")
    assert "--repeats does not apply" in cli("rate runs/fill --rater ending --repeats 3").err
    assert cli("rate runs/fill --rater ending").code == 1
    assert trajprobe.load_run("runs/fill").pairs.empty
    assert {one.error for one in readings_of(RunFolder(Path("runs/fill"))).values()} == {
        "ZeroDivisionError: division by zero"
    }
    assert len(trajprobe.load_run("runs/fill", "ending@1").pairs) == 3


def test_a_model_runs_with_its_own_adapter(follow):
    follow("euler.py")
    run = trajprobe.load_run("runs/euler")
    assert list(run.pairs.model) == ["euler-mini"]
    assert run.record.sigmas[0] == 1  # UniPC begins just below


def test_installed_plugins_are_found_and_import_no_torch(tmp_path):
    (about := tmp_path / "mine-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[{plugins.GROUP}]\nmine = euler\n")
    code = "import sys, trajprobe.models.catalog as c; print(c.find_model('euler-mini').fps, 'torch' in sys.modules)"
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}) == b"6 False\n"


@pytest.mark.parametrize("named", ["absent.py", "absent_module", "fill.py, twice.py"])
def test_a_plugin_that_fails_is_named_every_time(cli, restart, named):
    Path("twice.py").write_text(FILES["fill.py"])
    restart(named)
    for _ in range(2):
        assert f"the plugin {named.split()[-1]}, named in TRAJPROBE_PLUGINS, fails" in cli("--tasks all --dry-run").err


def test_what_cannot_be_told_apart_or_stored_is_refused():
    class Rules(Record):
        task: str = "mine"

    parts = {"generate": print, "rules": Rules, "reader": print, "version": 1}
    other = vars(MODELS["wan-mini"]) | {"name": "other"}
    for message, add in [
        ("'maze' is taken", lambda: add_task("maze", **parts)),
        ("'all' is taken", lambda: add_task("all", **parts)),
        ("task: str = 'yours'", lambda: add_task("yours", **parts)),
        ("unknown domain", lambda: add_task("mine", **parts, domain="puzzles")),
        ("'gemini' is taken", lambda: add_rater("gemini", print, version=1)),
        ("small letters", lambda: add_rater("a/b", print, version=1)),
        ("a version is", lambda: add_rater("mine", print, version="")),
        ("'wan-mini' is taken", lambda: add_model(MODELS["wan-mini"])),
        ("has an adapter already", lambda: add_model(Model(**other), "mine:Adapter")),
        ("needs an adapter", lambda: add_model(Model(**other | {"family": "new"}))),
    ]:
        with pytest.raises(ValueError, match=message):
            add()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"state": "wrong"}, "no answer"),
        ({"state": "right", "violations": {"jump": 0}}, "both comp and violations"),
        ({"state": "right", "comp": 1}, "both comp and violations"),
        ({"state": "right", "comp": 100, "violations": {"jump": 0}}, "from 0 to 1"),
    ],
)
def test_a_reading_whose_defaults_would_mislead_is_an_error(fields, message):
    with pytest.raises(ValueError, match=message):
        checked_reading(Reading(evidence=[], **fields), needs_scores=False)
