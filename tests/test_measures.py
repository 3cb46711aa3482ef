"""What Table 7 hides, two runs compared, and two raters compared, on runs whose counts are known."""

import io
import json
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from clips import bench
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import scripted_run
from test_states import chain_of_steps, command, seeing  # noqa: F401

import trajprobe
from trajprobe.analysis.labelling.desk import Desk

COURSES = [
    "rrrrrrr",
    "AAArrrr",  # corrected, for good
    "AusrrBB",  # corrected across a gap, and lost again
    "ssAsBBB",
    "uAAAAAu",
    "sssssss",
    "Arrsrrr",  # corrected, and never wrong again
]


def counts(results, table, column="share"):
    frame = trajprobe.measures(results).frame.query("table == @table and column == @column")
    return {row.row: (row.count, row.n) for row in frame.itertuples()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trajprobe.load_run(scripted_run(tmp_path_factory.mktemp("run"), COURSES))


def test_corrections_in_every_way_of_counting(run):
    assert counts(run, "corrections") == {
        "all_pairs": (2, 42),
        "from_wrong": (2, 14),
        "several_as_wrong": (4, 42),
        "across_gap": (1, 3),
        "lasting": (2, 3),
        "samples_corrected": (3, 5),
        "samples_recovered": (2, 7),
    }
    assert counts(run, "candidates") == {"several": (4, 7), "to_right": (2, 4), "to_wrong": (1, 4), "to_none": (1, 4)}
    said = " ".join(trajprobe.table7(run).summary()["finding"])
    assert all(
        words in said
        for words in ("2 of 42 step pairs (4.8%", "2 of the 14", "4 of 7 held", "and 2 were right at step 40")
    )


def test_stable_pairs_commitments_and_violations(run):
    assert [counts(run, "by_start", f"stable_{state}")["all"] for state in ("right", "wrong")] == [(13, 42), (9, 42)]
    committed = {
        state: {step: count for step, (count, _) in counts(run, "commitments", state).items() if count}
        for state in ("right", "wrong")
    }
    assert committed == {"right": {"1": 1, "4": 1, "10": 1}, "wrong": {"10": 1, "20": 1}}
    assert [counts(run, "commitments", "so_far")[step] for step in ("40", "never")] == [(5, 7), (2, 7)]
    jumps = [counts(run, "violations", when)["maze jump"] for when in ("first", "any", "final")]
    assert jumps == [(3, 6), (5, 7), (2, 6)]


def test_how_well_a_state_predicts_final(run):
    frame = trajprobe.measures(run).frame.query("table == 'prediction' and row == '1'").set_index("column")
    assert frame.value[["right", "wrong", "several", "unreadable"]].tolist() == [100, 79.2, 37.5, 0]
    rows = run.readings.query("step == 1").assign(final=run.scores.final.to_numpy())
    explained = rows.groupby("state").final.transform("mean").var() / rows.final.var()
    assert frame.value["r2"] == round(100 * explained, 1)


def test_changes_that_the_usual_steps_miss(tmp_path):
    courses = ["rrrr" + "rArrrr" + "rr", "AAAA" + "BCArAr" + "rr", "AAAA" + "BAAAAA" + "BC", "AAAs" + "rsAAAA" + "sr"]
    dense = scripted_run(tmp_path / "dense", courses, at=list(range(1, 13)))
    assert counts(dense, "missed") == {"wrong_to_right": (3, 5), "right_to_wrong": (3, 3), "wrong_to_wrong": (6, 7)}
    assert counts(scripted_run(tmp_path / "usual", COURSES), "missed") == {}


def test_errors_are_left_out_and_counted_and_never_taken_for_a_gap(cli):
    scripted_run("run", ["A!rrrrr", "", "AArrrrr"])
    assert counts("run", "corrections")["samples_corrected"] == (1, 1)
    assert counts("run", "corrections")["across_gap"] == (0, 0)
    done = cli("measures run")
    assert done.code == 1 and "2 samples are not rated at every step" in done.out


@settings(max_examples=15)
@given(st.lists(st.text("rsuAB", min_size=7, max_size=7), min_size=1, max_size=5))
def test_the_measures_add_up(tmp_path_factory, courses):
    run = trajprobe.load_run(scripted_run(tmp_path_factory.mktemp("run"), courses))
    found, table = counts(run, "corrections"), trajprobe.table7(run).summary()["total"]["counts"]
    assert found["lasting"][1] == table["wrong_to_right"] + found["across_gap"][0]
    assert sum(counts(run, "by_start", f"stable_{one}")["all"][0] for one in ("right", "wrong")) == table["stable"]
    assert sum(counts(run, "commitments", "so_far")[step][0] for step in ("40", "never")) == len(courses)
    steps = [pair for course in courses for pair in pairwise(course)]
    assert found["several_as_wrong"][0] == sum(one in "ABs" and other == "r" for one, other in steps)


def test_a_label_file_has_these_measures_only_with_every_state(cli):
    cli("report", scripted_run("run", COURSES))
    assert counts("run/pairs.csv", "corrections") == counts("run", "corrections")
    pd.read_csv("run/pairs.csv").iloc[:, :7].to_csv("bare.csv", index=False)
    assert "need the states" in cli("measures bare.csv").err


def test_a_judges_violations_are_named_by_their_rule(cli, server):
    cli(bench(2), server.options)
    assert list(counts("run", "violations", "final")) == ["sorting Nothing jumps.", "sorting Nothing melts."]


def test_pairing_sees_a_gain_that_the_runs_own_intervals_hide(cli):
    scripted_run("base", ["rrrrrrr"] * 30 + ["AAAAAAA"] * 30)
    scripted_run("tuned", ["rrrrrrr"] * 30 + ["AAAAArr"] * 10 + ["AAAAAAA"] * 20 + ["rrrrrrr"] * 5)
    found = json.loads(cli("compare base tuned --json").out)
    figures = {(one["row"], one["column"]): one for one in found["figures"]}
    first, second, change = (figures["strict", column] for column in ("first", "second", "difference"))
    assert (first["value"], second["value"], change["value"], change["n"]) == (50, 66.7, 16.7, 60)
    assert second["low"] < first["high"] and change["low"] > 0
    assert (figures["10→20", "wrong_to_right"]["value"], figures["1→2", "stable"]["value"]) == (16.7, 0)
    assert figures["1→2", "stable"]["low"] < 0 < figures["1→2", "stable"]["high"]
    assert "5 instances are in only one" in " ".join(found["notes"])
    assert "tuned minus base" in cli("compare base tuned --by task").out


def test_a_comparison_pairs_by_name_and_averages_seeds(cli):
    scripted_run("a", {("maze", "lv1", "x", 0): "rrrrrrr", ("maze", "lv1", "y", 0): "AAAAAAA"})
    second = {("maze", "lv1", "y", seed): "AAAAAAr" if seed else "AAAAAAA" for seed in range(4)}
    scripted_run("b", second | {("maze", "lv1", "x", 7): "rrrrrrr"})
    frame = trajprobe.compare("a", "b").frame
    assert frame.query("row == 'strict'").value.tolist() == [50, 87.5, 37.5]
    scripted_run("c", ["rrrrrrr"])
    assert "no rated instance in common" in cli("compare a c").err


def test_agreement_between_a_person_the_rules_and_a_label_file(cli):
    shutil.copytree(Path(__file__).parent / "data" / "run-format-3", "run")
    rules = trajprobe.load_run("run")
    desk = Desk([Path("run")], "scripted")
    while desk.current:
        desk.answer({"state": "wrong", "pair": "different"}[desk.current.kind])
    found = json.loads(cli("agree run --json").out)
    assert found["raters"] == ["rules/1", "person:scripted"]
    assert (found["state"]["n"], found["state"]["agreed"]) == (
        len(rules.readings),
        sum(rules.readings.state == "wrong"),
    )
    listed = pd.read_csv(io.StringIO(cli("agree run --format csv").out))
    assert (
        len(listed) == len(found["disagreements"]) == sum(found[on]["n"] - found[on]["agreed"] for on in set(listed.on))
    )
    assert all(Path("run", clip).is_file() for clips in listed.clips for clip in clips.split())
    assert "Labelled by person:scripted" in cli("table run --rater scripted").out

    typed = rules.pairs[["instance", "from_step", "to_step", "label"]].copy()
    typed.loc[0, "label"] = "wrong -> right"
    typed.to_csv("typed.csv", index=False)
    found = trajprobe.agreement("run", "rules", "typed.csv")
    assert (list(found.on), found.on["label"].agreed) == (["label"], len(typed) - 1)
    assert [one.second for one in found.disagreements] == ["wrong_to_right"]
    assert "kappa" in cli("agree typed.csv --against run/pairs.csv").out


def test_a_label_file_without_seeds_is_not_matched_by_guessing(cli):
    scripted_run("run", {("maze", "lv1", "x", seed): "rrrrrrr" for seed in range(2)})
    Path("typed.csv").write_text("instance,from_step,to_step,label\nx,1,2,stable\n")
    assert "columns model, task and seed" in cli("agree run --against typed.csv").err


def test_wrong_answers_that_are_not_compared_raise_no_other_rate(cli, server, command):  # noqa: F811
    chain_of_steps([4, 5, 6, 4, 2])
    server.script = lambda request: "No idea." if request.kind == "same" else seeing(request)
    cli(command, "--at all")
    found = json.loads(cli("table run --json").out)
    total = found["total"]
    assert (found["pairs"], total["n"], total["unplaced"], total["percent"]["wrong_to_right"]) == (1, 4, 3, 25)
    assert counts("run", "corrections")["from_wrong"] == (1, 4)
    assert counts("run", "commitments", "wrong") == {} and "Commitments are left out" in cli("measures run").out
    assert cli("report run").code == 1 and "3 pairs count in n" in Path("run/report.html").read_text()


def test_a_comparison_counts_only_the_intervals_that_both_have(cli):
    cli("report", scripted_run("run", COURSES))
    pairs = pd.read_csv("run/pairs.csv")
    pairs[(pairs.from_step > 3) | (pairs.instance == "maze_000")].to_csv("part.csv", index=False)
    tables = trajprobe.compare("run/pairs.csv", "part.csv")
    assert set(tables.frame.query("column == 'difference' or table == 'by_interval'").value) == {0}
    assert "6 of 7 samples lack some" in " ".join(tables.notes)
    assert "18 of run/pairs.csv's pair labels have no" in cli("agree part.csv --against run/pairs.csv").out


def test_without_rules_a_person_is_set_against_the_vlm(cli, command):  # noqa: F811
    chain_of_steps([4, 2])
    cli(command)
    desk = Desk([Path("run")], "scripted")
    while desk.current:
        desk.answer("right")
    for options in ("", "--rater scripted"):
        found = json.loads(cli("agree run --json", options).out)
        assert (found["raters"][1], found["state"]["n"], found["state"]["agreed"]) == ("person:scripted", 2, 1)
