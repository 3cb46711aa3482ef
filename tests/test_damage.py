"""Damage to a run ends in a named error, the same results, or fewer and a notice. The advice given must work.

DAMAGE_ROUNDS=5 sweeps with more seeds, and takes every case through every command.
"""

import os
import re
import shutil
import sys
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from random import Random

import pytest
from mock_judge import MockJudge
from rich.console import Console

import trajprobe
from trajprobe.analysis.labelling.desk import Desk
from trajprobe.analysis.notices import error_lines, notices
from trajprobe.analysis.pooling import pool
from trajprobe.probes.files import discard, write_whole
from trajprobe.probes.rate import rate_by_rules
from trajprobe.probes.records import SPARE, Failure, Sample
from trajprobe.probes.store import RunFolder
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.rater import VlmRater

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", 0))
RUN, STUDY = Path("run"), "--steps 4 --at 1,2,4 --limit 2 --out run"
FAILED = Sample.of("maze", "lv2", "maze_lv2_000", 0)
RULES, VLM, PERSON = "rules", "openai", "person"


def splice(data, random, width, fill):
    at = random.randrange(len(data))
    return data[:at] + fill(data[at : at + width]) + data[at + width :]


def another_digit(data, random):
    at = random.choice([found.start() for found in re.finditer(rb"\d", data)])
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGES = {  # from a file's bytes to its new ones, or to what takes its place
    "cut": lambda data, random: data[: random.randrange(1, len(data) - 1)],
    "emptied": lambda data, random: b"",
    "flipped bit": lambda data, random: splice(data, random, 1, lambda old: bytes([old[0] ^ 1 << random.randrange(8)])),
    "another digit": another_digit,
    "zeroed block": lambda data, random: splice(data, random, 64, lambda old: bytes(len(old))),
    "garbage": lambda data, random: random.randbytes(len(data)),
    "wrong type": lambda data, random: random.choice([b"[]", b"null", b"4", b'"text"', b"{}"]) + b"\n",
    "deep nesting": lambda data, random: random.choice([b"[", b'{"a":']) * 100_000 + b"\n",
    "folder": lambda data, random: Path.mkdir,
    "deleted": lambda data, random: Path.exists,
}
SEEDED = ["cut", "flipped bit", "another digit", "zeroed block"]


@dataclass(frozen=True)
class Target:
    """Files that match `pattern` and hold `mark`. If they are read only to rate, lines with `forget` go first."""

    pattern: str
    rater: str = RULES
    mark: bytes = b""
    forget: bytes | None = None


TARGETS = {
    "run.json": Target("run.json"),
    "instance.json": Target("instances/*/*/instance.json"),
    "first frame": Target("instances/pick*/*/first_frame.png", forget=b'"second_mark"'),
    "sample.json": Target("samples/*/*/*/sample.json"),
    "clips.json": Target("clips/*/*/*/clips.json"),
    "rated clip": Target("clips/*/*/*/*.mp4"),
    "unrated clip": Target("clips/pick*/*/*/*.mp4", forget=b'"second_mark"'),
    "failure": Target("failures/*/*/*.json"),
    "rule readings": Target("readings/*", mark=b'"rules/'),
    "VLM's readings": Target("readings/*", VLM, b'"openai:'),
    "person's readings": Target("readings/*", PERSON, b'"person:'),
    "call": Target("calls/*/*.json", VLM, rb"\"same_answer\": true", forget=b'"comparison"'),
    "evidence": Target("evidence/*.jpg"),
}


def label(root):
    desk = Desk([root], "scripted")
    while question := desk.current:
        desk.answer("wrong" if question.kind == "state" else "different")


@pytest.fixture(scope="module")
def judge():
    with MockJudge(keep=False) as server:
        server.script = lambda asked: {"state": "wrong", "answer": "left"} if asked.kind == "state" else None
        yield server


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory, judge):
    """Two samples in today's format, rated by a VLM, the rules and a person, and one that has failed."""
    root = shutil.copytree(Path(__file__).parent / "data" / "run-format-1", tmp_path_factory.mktemp("whole") / "run")
    run, quiet = RunFolder(root), Console(quiet=True)
    for part in ("readings", "evidence"):
        shutil.rmtree(root / part)
    for sample in (samples := run.record().samples):
        (run.instance(sample) / "instance.json").write_bytes(run.instance_record(sample).to_bytes())
        (run.sample(sample) / "sample.json").write_bytes(run.sample_record(sample).to_bytes())
        (run.clips(sample) / "clips.json").write_bytes(run.clips_record(sample).to_bytes())
    run.update(samples=[*samples, FAILED])
    write_whole(run.failure(FAILED), Failure(stage="capture", error="step 3 is not finite").to_bytes())
    VlmRater(RunFolder(root), RaterChoice(rater="openai:mock", base_url=judge.url), quiet).rate()
    rate_by_rules(RunFolder(root), quiet)
    label(root)
    return root


@pytest.fixture
def renew(whole_run, cli, monkeypatch):
    """Puts a fresh copy at RUN, with its CSV files. Nothing here needs to outlive a power cut."""
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def copy():
        shutil.rmtree(RUN, ignore_errors=True)
        shutil.copytree(whole_run, RUN, copy_function=shutil.copyfile)

    copy()
    return copy


def results(rater=None):
    """The pairs and scores, and all that is said about them."""
    run = trajprobe.load_run(RUN, rater)
    scores = [row for row in run.verdict_rows if row["status"] == "ok"]
    found = {*run.pair_rows, *(tuple(map(row.get, ("instance", "comp", "rub", "final", "strict"))) for row in scores)}
    return found, "\n".join(notices(pool(run)) + error_lines(pool(run)))


def written():
    return {line for name in ("pairs", "scores") for line in (RUN / f"{name}.csv").read_text().splitlines()}


def damage(target, kind, random):
    for log in RUN.glob("readings/*") if target.forget else ():
        lines = log.read_bytes().splitlines(keepends=True)
        log.write_bytes(b"".join(line for line in lines if target.forget not in line or b'"person:' in line))
    path = random.choice([path for path in sorted(RUN.glob(target.pattern)) if target.mark in path.read_bytes()])
    new = DAMAGES[kind](path.read_bytes(), random)
    path.unlink()
    path.write_bytes(new) if isinstance(new, bytes) else new(path)
    return path


def follow(advice, path):
    """Do what it says about the file. Returns False if that takes the command that made the run."""
    if listed := re.search(r"is damaged in lines? ([-\d, ]+).*delete th\w+ lines? and rate or label again", advice):
        spans = [[*map(int, span.split("-"))] for span in listed[1].split(",")]
        lines = enumerate(path.open("rb").readlines(), 1)
        path.write_bytes(b"".join(line for n, line in lines if not any(s[0] <= n <= s[-1] for s in spans)))
    elif f"delete {path.parent} and run the command that made" in advice:
        return False
    else:
        assert "; delete it" in advice or f"; replace it with a copy of {SPARE}" in advice
        path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
        if SPARE in advice:
            shutil.copyfile(RUN / SPARE, path)
    return True


@pytest.mark.parametrize("name", TARGETS)
def test_damage_never_changes_a_label_or_a_score(cli, renew, judge, name, record_property):
    target = TARGETS[name]
    rate = f"rate run {judge.options if target.rater == VLM else '--rater rules'}"
    table, report = (f"{command} run --rater {target.rater}" for command in ("table", "report"))
    (right, said), shown, _ = results(target.rater), cli(table), cli(report)
    known = written()
    assert len(right) == 6
    if target.rater == PERSON:
        cli(rate)
        known |= written()

    def outcome(path):
        try:
            found, notes = results(target.rater)
        except ValueError as error:
            if name.endswith("readings") and "has not rated" in str(error):
                return "fewer", str(error)
            assert f"{path} is damaged" in str(error)
            return "error", str(error)
        assert found <= right
        if f"{path.name} is " in notes:
            return "error", notes
        assert found == right or re.search(r"samples are not (fully rated|fully labelled)", notes)
        return "same" if found == right else "fewer", notes

    cases = [*product(DAMAGES, range(ROUNDS or 1)), *product(SEEDED, [-1]), *product(SEEDED[1:3], [-2])]
    for number, (kind, seed) in enumerate(cases):
        renew()
        print(name, kind, seed)
        path = damage(target, kind, Random(f"{name} {kind} {seed}"))
        commands = [rate, table, report] if ROUNDS else [rate if target.forget else (table, report, rate)[number % 3]]
        ended = {command: (cli(command), written()) for command in commands}
        how, advice = outcome(path)
        record_property("outcome", how)
        for command, (done, lines) in ended.items():
            if done.err.startswith("error:") or "\nerror:" in done.err:
                assert done.code == 1 and (str(path) in done.err or "has not rated" in done.err)
            elif command == table:
                assert (done.out == shown.out) == ((how, advice) == ("same", said))
            else:
                assert {line for line in lines if not line.endswith((",error", ",pending", ",unrated"))} <= known
        if how == "fewer" or (how == "error" and follow(advice, path)):
            if target.rater == PERSON:
                label(RUN)
            elif how == "fewer" or target.forget or name.endswith("readings"):
                cli(rate)
            assert results(target.rater)[0] == right
    assert len(TARGETS) * len(cases) >= 200


def test_a_lost_instance_is_made_again_without_the_model(cli, renew, monkeypatch):
    right, _ = results()
    (path := next(RUN.glob("instances/maze/*/instance.json"))).write_text("{")
    assert f"delete {path.parent} and run the command that made the run again" in cli("table run").err
    shutil.rmtree(path.parent)
    assert f"{path.parent} is missing; run the command that made the run again" in cli("table run").out
    monkeypatch.setitem(sys.modules, "trajprobe.models.generator", None)
    cli(STUDY)
    assert results()[0] == right


def test_clips_outlive_their_record_with_a_notice_and_a_lost_one_is_an_error(renew):
    right, _ = results()
    (path := next(RUN.glob("clips/maze/*/*/clips.json"))).unlink()
    (path.parent / "step_02.txt").touch()
    found, notes = results()
    assert found == right and "1 samples have no clips.json" in notes
    (path.parent / "step_02.mp4").unlink()
    found, notes = results()
    assert found < right and f"a clip is missing or damaged; delete {path.parent}" in notes


def test_a_record_or_line_that_is_edited_on_purpose_counts_once_its_checksum_is_deleted(cli, renew):
    for path, old, new in [
        (RUN / "run.json", '"wan-mini"', '"renamed"'),
        (next(log for log in RUN.glob("readings/*") if "rules/" in log.read_text()), '"comp":1.0', '"comp":0.5'),
    ]:
        path.write_text(text := path.read_text().replace(old, new))
        assert "delete its crc32 field" in cli("table run").err
        path.write_text(re.sub(r'"crc32": ?"\w+",', "", text) + "\n")
    assert trajprobe.load_run(RUN).scores.dropna()[["model", "comp"]].to_numpy().tolist() == [["renamed", 0.5]] * 2


def windows_text():
    for path in (*RUN.rglob("*.json"), *RUN.rglob("*.jsonl")):
        path.write_bytes(BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


def strays():
    for path in [RUN, *RUN.rglob("*")]:
        if path != RUN:
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7\n")
        if path.is_dir():
            for name in (".DS_Store", "Thumbs.db"):
                (path / name).write_bytes(b"\0\0\0\1Bud1\n")


def no_samples():
    shutil.rmtree(RUN / "samples")


def no_latents():
    for path in RUN.rglob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize("copying", [windows_text, strays, no_samples, no_latents])
def test_what_copying_does_changes_no_result(cli, renew, judge, copying):
    def files():
        for rater in (judge.options + " --max-calls 0", "--rater rules"):
            for name in ("pairs.csv", "scores.csv"):
                (RUN / name).unlink(missing_ok=True)
            assert "Report:" in cli("rate run", rater).out
            yield [(RUN / name).read_bytes() for name in ("pairs.csv", "scores.csv")], results(PERSON)

    before = list(files())
    copying()
    assert list(files()) == before


def test_stray_files_are_no_samples(cli):
    for part in ("readings", "samples/maze/1", "clips/maze/1"):
        (RUN / part).mkdir(parents=True)
    strays()
    (RUN / "clips/maze/1/seeds.txt").touch()
    assert not RunFolder(RUN).has_samples()


def test_samples_under_way_are_counted_by_what_they_lack(renew):
    run = RunFolder(RUN)
    run.failure(FAILED).unlink()
    shutil.rmtree(run.clips(run.record().samples[0]))
    for log in RUN.glob("readings/*"):
        log.unlink()
    assert list(trajprobe.load_run(RUN).scores.status) == ["pending", "unrated", "pending"]
    unmade, undecoded, unread = results()[1].splitlines()[:3]
    assert unmade.startswith("1 of 3 samples are not made yet")
    assert undecoded.startswith("1 of 3 samples are captured") and "`probe-trajectory decode RUN`" in undecoded
    assert unread.startswith("1 of 3 samples are not fully rated") and "`probe-trajectory rate RUN`" in unread


def test_a_reader_bears_a_workers_step_between_any_two_of_its_own(renew, monkeypatch):
    run, (right, _) = RunFolder(RUN), results()
    sample = run.record().samples[0]
    folders = [run.instance(sample), run.sample(sample), run.clips(sample)]
    calls, due = 0, 0

    def finish():
        for folder in folders:
            folder.with_name(".aside").rename(folder)
        for path in (run.failure(sample), run.latents(sample)):
            discard(path)

    def watched(function):
        def call(*arguments, **options):
            nonlocal calls
            if (calls := calls + 1) == due:
                finish()
            return function(*arguments, **options)

        return call

    for name in ("open", "stat", "listdir", "scandir"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    statuses = set()
    for moment in count(1):
        for folder in folders:
            folder.rename(folder.with_name(".aside"))
        write_whole(run.failure(sample), Failure(stage="decode", error="out of memory").to_bytes())
        calls, due = 0, moment
        loaded = trajprobe.load_run(RUN)
        due = 0
        assert set(loaded.pair_rows) <= right and "missing" not in str(loaded.gap_rows)
        statuses.add(loaded.verdict_rows[0]["status"])
        if calls < moment:
            break
    assert statuses == {"ok", "pending", "error"}
