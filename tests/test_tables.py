"""Table 7 and the scores: pooled, grouped, and in every form."""

import io
import json
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scripted import USUAL, scripted_run

import trajprobe
from trajprobe.analysis import paper

DATA = Path(__file__).parent / "data"
MIXED = {
    ("maze_square", "lv1", "m1", 0): "AArrrrr",
    ("maze_square", "lv2", "m2", 0): "ssAABBB",
    ("hanoi_tower", "lv1", "h1", 0): "uurrrrA",
    ("sorting", "lv2", "s1", 0): "rrrrrrr",
}


def shown(cli, *parts):
    done = cli("table --json", *parts)
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_the_papers_cells_from_a_label_file_as_people_type_it(cli):
    cells = {
        (2, 3): ["Wrong -> Correct"],
        (4, 10): ["Wrong→Wrong′"] * 27,
        (10, 20): ["wrong -> wrong'"] * 29,
        (20, 40): ["STABLE"] * 106,
    }
    lines = ["Our labels;;;", "", "Instance;From step;To step;Label"]
    for steps in pairwise(USUAL):
        labels = (cells.get(steps, []) + ["Unrecognizable"] * 117)[:117]
        lines += [*(f"i{number};{steps[0]};{steps[1]};{label}" for number, label in enumerate(labels)), ";;;"]
    Path("pairs.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    found = shown(cli, "pairs.csv")
    places = [(1, "wrong_to_right"), (3, "wrong_to_wrong"), (4, "wrong_to_wrong"), (5, "stable")]
    assert [found["intervals"][row]["percent"][label] for row, label in places] == [0.9, 23.1, 24.8, 90.6]
    assert (found["pairs"], found["intervals"][0]["ci95"]["wrong_to_right"]) == (702, [0, 3.1])
    for form in ("text", "markdown", "latex"):
        text = cli("table pairs.csv --format", form).out
        assert all(words in text for words in ("702 pairs", "0.9 (1)", "23.1 (27)", "24.8 (29)", "90.6 (106)"))
    Path("pairs.csv").write_text("\n".join([*lines, "i0;1;2;stable", "i0;2;3;maybe"]))
    done = cli("table pairs.csv")
    assert done.code == 1 and f"line {len(lines) + 1}" in done.err.lower() and "maybe" in done.err


def test_a_runs_own_pairs_file_gives_the_runs_table(cli):
    scripted_run("run", MIXED)
    cli("report run")
    for options in ("", "--several-as-wrong", "--by skill,level"):
        one, other = (shown(cli, source, options) for source in ("run", "run/pairs.csv"))
        assert (one["intervals"], one["finding"]) == (other["intervals"], other["finding"])
        assert [group["total"] for group in one["groups"]] == [group["total"] for group in other["groups"]]


def test_groups_have_their_own_pairs_and_scores(cli):
    scripted_run("a", MIXED)
    scripted_run("b", ["rrrrrrA"], model="other")

    def groups(by):
        found = shown(cli, "a b --by", by)["groups"]
        return {" ".join(one["group"].values()): (one["pairs"], one["scores"][0]["final"]) for one in found}

    assert groups("model") == {"other": (6, 0.375), "toy": (24, 0.6875)}
    assert groups("Domain") == {"structured_puzzles": (24, 0.53125), "visual_organization": (6, 1)}
    assert groups("skill") == {"attribute_grounding": (6, 1), "planning": (30, 0.625)}
    assert list(groups("run,level")) == ["a lv1", "a lv2", "b lv1"]
    assert shown(cli, "a b")["total"]["counts"] == {
        "unreadable": 4,
        "stable": 22,
        "right_to_wrong": 2,
        "wrong_to_right": 1,
        "wrong_to_wrong": 1,
    }
    assert "choose among run, model" in cli("table a --by colour").err


def test_every_form_has_the_same_figures(cli):
    scripted_run("run", MIXED)
    found = shown(cli, "run --by level")["groups"][1]
    frame = pd.read_csv(io.StringIO(cli("table run --by level --format csv").out))
    row = frame.query("level == 'lv2' and from_step == 4").iloc[0]
    assert (len(frame), row.wrong_to_wrong, row.wrong_to_wrong_percent, row.final) == (12, 1, 50, 0.6875)
    assert [row.wrong_to_wrong_low, row.wrong_to_wrong_high] == found["intervals"][3]["ci95"]["wrong_to_wrong"]
    assert [row.final_low, row.final_high] == found["scores"][0]["final_ci95"]
    tables = trajprobe.table7("run", by="level")
    assert tables.frame.wrong_to_wrong_high.tolist() == frame.wrong_to_wrong_high.tolist()
    assert "| 4→10 | 2 | 0.0 (0) [0.0, 84.2] | 50.0 (1) [1.3, 98.7] |" in tables.markdown()
    assert r"4$\to$10 & 2 & 0.0 (0) {\scriptsize [0.0, 84.2]} & 50.0 (1)" in tables.latex()


def test_seeds_and_models_of_one_instance_are_one_unit(cli):
    scripted_run("one", ["Arrrrrr", "rrrrrrr"])
    courses = {
        ("maze", "lv1", f"maze_00{n}", seed): one for n, one in enumerate(["Arrrrrr", "rrrrrrr"]) for seed in range(5)
    }
    scripted_run("many", courses, model="other")
    single, pooled = (shown(cli, runs)["intervals"][0] for runs in ("one", "one many"))
    assert (single["n"], pooled["n"], single["ci95"]) == (2, 12, pooled["ci95"])


def test_the_total_covers_the_truth_though_corrections_come_in_clumps():
    """Here one instance in fifty corrects itself as often as it can, and the others never."""
    from trajprobe.analysis.estimates import Estimate
    from trajprobe.analysis.tables import HEADINGS, Interval, total

    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        clumps = rng.random(117) < 0.02
        cells = [Estimate(clumps * (index % 2), np.ones(117, int)) for index in range(6)]
        rows = [
            Interval(*steps, dict.fromkeys(HEADINGS, one)) for steps, one in zip(pairwise(USUAL), cells, strict=True)
        ]
        low, high = total(rows).cells["wrong_to_right"].ci95
        covered.append(low <= 1 <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"at": [1, 2, 3, 4, 5, 20, 40]}, "probe steps"), ({"rater": "rules/2"}, "rater (a: rules/1; b: rules/2)")],
)
def test_runs_that_differ_are_never_pooled_silently(cli, change, cause):
    scripted_run("a", MIXED)
    scripted_run("b", MIXED, **change)
    for command in ("table a b", "table a b --by task", "measures a b", "compare a b", "figures a b"):
        done = cli(command)
        assert (done.code, done.out) == (1, "") and cause in done.err
    with pytest.raises(ValueError, match="differ in"):
        trajprobe.plots.transition_heatmap(["a", "b"])
    apart = shown(cli, "a b --by run")
    assert (apart["pairs"], [one["pairs"] for one in apart["groups"]]) == (None, [24, 24])
    for form in ("text", "csv", "markdown", "latex"):
        done = cli("table a b --mixed --format", form)
        assert done.code == 0 and "yet are counted together" in done.out + done.err
    assert cli("report a b").code == 0 and "so they stand apart" in Path("report.html").read_text()


def test_runs_are_pooled_at_their_common_steps(cli):
    scripted_run("a", ["AABBrrr"])
    scripted_run("b", ["ABA" + "r" * 37], at=list(range(1, 41)))
    found = shown(cli, "a b --at 1,3,40")
    assert [{label for label, n in row["counts"].items() if n} for row in found["intervals"]] == [
        {"wrong_to_wrong", "stable"},
        {"wrong_to_right"},
    ]
    assert "step 5 of toy was not captured" in cli("table a --at 1,5").err
    assert cli("report a --at 1,40").code == 0 and not Path("a/pairs.csv").exists()


def test_a_sample_never_counts_twice(cli):
    shutil.copytree(scripted_run("a", MIXED), "copy")
    assert "given twice" in cli("table a ./a").err
    assert "would count twice" in cli("table a copy --mixed").err
    assert len(shown(cli, "a copy --by run")["groups"]) == 2
    cli("report a")
    assert "would count twice" in cli("table a a/pairs.csv --mixed").err
    for name in ("one.csv", "two.csv"):
        pd.read_csv("a/pairs.csv").drop(columns="model").to_csv(name, index=False)
    assert "no model column" in cli("table one.csv two.csv").err


def test_unlike_runs_of_one_model_are_pooled_with_a_notice_and_each_has_its_finding(cli):
    scripted_run("base", ["AAAAAAA"])
    scripted_run("tuned", ["AAAAAAr"])
    text = cli("table base tuned --by model").out
    assert all(words in text for words in ("toy differ in weights", "base alone: 0 of 6", "tuned alone: 1 of 6"))


def test_what_is_missing_is_printed_with_a_latex_table(cli):
    scripted_run("run", ["rrrrrrr", ""])
    lines = cli("table run --format latex").out.splitlines()
    assert sum("1 of 2 samples are not made yet" in line and not line.startswith("%") for line in lines) == 2


def test_a_choice_that_cannot_apply_is_refused(cli):
    run = trajprobe.load_run(scripted_run("run", MIXED))
    with pytest.raises(ValueError, match="already loaded"):
        trajprobe.pool(run, at=[1, 40])
    text = cli("table run --at 1,2,3").out
    assert "only the steps 1, 2, 3" in text and "were right at step 3" in text


def test_the_papers_figures_are_marked_and_only_where_they_apply(cli):
    scripted_run("run", MIXED)
    scripted_run("short", ["rrrrrr"], at=[1, 2, 3, 4, 10, 20])
    scripted_run("vgi", MIXED, suite="vgi-bench")
    quoted = [line.split() for line in cli("table run").out.splitlines() if line.startswith("paper")]
    assert [line[1:] for line in quoted] == [["≤0.9"]] * 3 + [["0.0", "23.1"], ["0.0", "24.8"], ["90.6", "0.0"]]
    assert "paper" not in cli("table short").out + cli("table run --several-as-wrong").out
    assert "Seedance" not in cli("table run").out
    text = cli("table vgi --format markdown").out
    assert "| ours | toy | – | 100.0 [" in text and "on 4 samples in 3 tasks" in text
    assert "*Wan 2.2* | *21.6* | *21.4* | *30.2* | *10.4* | *24.4* |" in text
    scripted_run(
        "whole", MIXED | {(task, "lv1", "x", 0): "uuuuuuu" for task in ("gears", "untie_knot")}, suite="vgi-bench"
    )
    assert "| ours | toy | 45.8 [" in cli("table whole --format markdown").out
    assert len(shown(cli, "vgi")["paper"]["leaderboard"]) == 40


def test_the_leaderboard_adds_up():
    """The paper's overall is within 0.5 of its domains weighted by their tasks, and a domain near its levels' mean."""
    for model in paper.VIDEO_MODELS.values():
        averages = [model[domain, None] for domain in paper.DOMAINS]
        assert np.average(averages, weights=[5, 7, 8, 7]) == pytest.approx(model[None, None], abs=0.51)
        levels = [np.mean([model[domain, level] for level in paper.LEVELS]) for domain in paper.DOMAINS]
        assert levels == pytest.approx(averages, abs=0.4)


def test_names_stay_text_in_every_form(cli):
    name = "=a|b_ *c* <i>[x](y) $&%#{}\x1b[31m"
    scripted_run("run", {(name, "lv1", "one", 0): "rrrrrrr"})
    forms = {form: cli("table run --by task --format", form).out for form in ("text", "csv", "markdown", "latex")}
    assert "\x1b" not in forms["text"] and f"\n'{name}," in forms["csv"]
    assert r"=a\|b\_ \*c\* \<i\>[x\](y) \$\&%\#{}" in forms["markdown"]
    assert r"=a\textbar{}b\_ {*}c{*} \textless{}i\textgreater{}{[}x{]}(y) \$\&\%\#\{\}" in forms["latex"]


def test_a_narrow_terminal_cuts_no_figure(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    scripted_run("run", MIXED)
    assert "[19.4, 99.4]" in cli("table run").out


@pytest.mark.parametrize("command", ["table", "measures", "report", "figures"])
def test_a_path_that_is_no_run_is_named(cli, command):
    assert "nowhere does not exist" in cli(command, "nowhere").err
    assert "is not a run folder" in cli(command, ".").err


def test_no_analysis_imports_torch(tmp_path):
    root = shutil.copytree(DATA / "run-format-3", tmp_path / "run")
    script = (
        "import sys, trajprobe as t, trajprobe.analysis.labelling.server, trajprobe.cli; "
        "t.table7('run').frame, t.measures('run').csv(), t.write_report('run'), t.agreement('run', 'run/pairs.csv'); "
        "print(sorted({'torch', 'diffusers', 'transformers', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=root.parent, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "['matplotlib']"
