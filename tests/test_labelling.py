"""The order of questions, the answers in the log, the server's guards and the command."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from clips import coded, write_clip

import trajprobe
from trajprobe.analysis.labelling.desk import Desk
from trajprobe.analysis.labelling.server import serve
from trajprobe.probes.crew import sole_rater
from trajprobe.probes.files import file_digest, write_whole
from trajprobe.probes.media import write_image
from trajprobe.probes.records import ClipsRecord, InstanceRecord, OutsideSettings, Reading, RunRecord, Sample
from trajprobe.probes.store import RunFolder

DATA = Path(__file__).parent / "data"
RATER = "person:scripted"


def make_run(root, codes, samples=1, files=None, **instance):
    """Each sample has a clip with the code that `codes` gives for its step. `files` gives ready files instead."""
    run = RunFolder(root)
    files = files or {step: write_clip(root / f"step_{step:02}.mp4", code, 3) for step, code in codes.items()}
    made = [Sample.of("sorting", "lv1", f"sorting_{number}", 0) for number in range(samples)]
    settings = OutsideSettings(model="hidden-model", holds="steps", at=sorted(set(files) - {0}), suite="custom")
    run.save(RunRecord(settings=settings, samples=made))
    record = InstanceRecord(**{"source": "s", "prompt": "Sort.", "rubric": (), "rules": None, "box": None} | instance)
    clips = ClipsRecord(
        clips={step: file_digest(path) for step, path in files.items()},
        names={step: path.name for step, path in files.items()},
    )
    for sample in made:
        run.instance(sample).mkdir(parents=True)
        (run.instance(sample) / "instance.json").write_bytes(record.to_bytes())
        write_image(run.first_frame(sample), coded(0))
        write_whole(run.clips(sample) / "clips.json", clips.to_bytes())
        for path in files.values():
            shutil.copy(path, run.clips(sample))
    return root


def steps_of(question):
    return tuple(next(n for n, one in question.job.clips.items() if one == clip) for clip in question.clips)


def work(desk, choose=lambda question: "wrong" if question.kind == "state" else "same"):
    asked = []
    while question := desk.current:
        asked.append(question)
        desk.answer(choose(question))
    return asked


def standing(root):
    return {key: line for key, line in RunFolder(root).ratings().items() if line.reading or line.comparison}


def states(root):
    readings = trajprobe.load_run(root, RATER).readings.dropna(subset="state")
    return {(row.task, row.step): row.state for row in readings.itertuples()}


@contextmanager
def serving(*roots):
    desk = Desk(roots, "scripted")
    server, url = serve(desk, 0)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield desk, url
    finally:
        server.shutdown()
        thread.join()


def call(url, body=None, **headers):
    """The status and text of a request as the page makes it, but for these headers. None leaves one out."""
    parts = urlsplit(url)
    usual = {"Origin": f"http://{parts.netloc}", "Content-Type": "application/json"} if body is not None else {}
    headers = {name: value for name, value in (usual | headers).items() if value}
    connection = HTTPConnection(parts.netloc)
    connection.request("GET" if body is None else "POST", parts.path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def shown(url):
    view = json.loads(call(url + "view")[1])
    assert call(f"{url}question/{view['question']}")[0] == 200
    return view


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", {1: 1, 2: 2, 3: 3})


@pytest.fixture
def unsynced(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def test_answers_become_pair_labels_and_one_clip_is_asked_once(tmp_path):
    run = make_run(tmp_path, {1: 1, 2: 2, 3: 2, 4: 3, 5: 4, 6: 5, 7: 6, 0: 7})
    before = (run / "run.json").read_bytes()
    answers = {(1,): "wrong", (2,): "wrong", (3,): "wrong", (4,): "wrong", (5,): "right", (6,): "wrong"}
    answers |= {(7,): "several", (0,): "right", (1, 2): "different", (3, 4): "same"}
    with sole_rater(RunFolder(run), None):
        asked = work(Desk([run], "scripted"), lambda question: answers[tuple(sorted(steps_of(question)))])
    assert [one.kind for one in asked] == ["state"] * 7 + ["pair"] * 2
    result = trajprobe.load_run(run, RATER)
    labels = ["wrong_to_wrong", "stable", "stable", "wrong_to_right", "right_to_wrong", "unreadable"]
    assert list(result.pairs.label) == labels
    assert list(result.verdicts.strict) == [True] and result.gaps.empty
    assert (run / "run.json").read_bytes() == before


def test_blocks_are_shuffled_and_hold_the_same_samples_for_everyone(tmp_path, unsynced):
    run = make_run(tmp_path, {1: 1, 2: 2, 3: 3}, samples=33)
    asked, other = work(Desk([run], "one")), work(Desk([run], "other", limit=20))
    assert [one.kind for one in asked] == ["state"] * 60 + ["pair"] * 40 + ["state"] * 39 + ["pair"] * 26
    first = {one.job.sample for one in asked[:100]}
    assert first == {one.job.sample for one in other} != set(RunFolder(run).record().samples[:20])
    for part in asked[:60], asked[60:100], asked[100:139], asked[139:]:
        assert all(one.job.sample != after.job.sample for one, after in pairwise(part))
    assert {steps_of(one) for one in asked[:20]} == {(1,), (2,), (3,)}
    assert {steps_of(one) for one in asked[60:100]} == {(1, 2), (2, 1), (2, 3), (3, 2)}


def test_a_restart_goes_on_and_undoes_in_order(run):
    asked = []
    while question := (desk := Desk([run], "scripted")).current:
        asked.append(question.key)
        desk.answer("wrong" if question.kind == "state" else "same")
    assert len(set(asked)) == len(asked) == 5
    for key in reversed(asked):
        (desk := Desk([run], "scripted")).undo()
        assert desk.current.key == key == Desk([run], "scripted").current.key
    assert not standing(run)
    with pytest.raises(ValueError, match="nothing to undo"):
        desk.undo()


def test_undo_and_a_new_answer_beat_a_line_from_a_clock_that_was_ahead(run):
    key, later = Desk([run], "scripted").current.key, datetime.now(UTC) + timedelta(days=1)
    RunFolder(run).log(key, RATER, time=later, reading=Reading(state="right", evidence=[]))
    Desk([run], "scripted").undo()
    assert not standing(run)
    Desk([run], "scripted").answer("several")
    assert standing(run)[key].reading.state == "several"


def test_a_skip_writes_nothing_and_can_be_undone_or_revisited(run):
    desk = Desk([run], "scripted")
    first = desk.current
    desk.skip()
    assert desk.current != first and desk.undo() == "skip" and desk.current == first
    desk.skip()
    work(desk, lambda _: "right")
    assert len(standing(run)) == 2 and desk.counts()["samples_done"] == 0
    desk.revisit()
    assert work(desk, lambda _: "right") == [first]


def test_runs_are_mixed_and_share_the_answers_for_identical_clips(tmp_path):
    one, other = make_run(tmp_path / "a", {1: 1, 2: 2}), make_run(tmp_path / "b", {1: 1, 2: 3})
    desk = Desk([one, other, one], "scripted")
    assert len(work(desk, lambda _: "right")) == 3
    assert len(standing(one)) == len(standing(other)) == 2
    for _ in range(3):
        desk.undo()
    assert not standing(one) and not standing(other)
    work(Desk([one], "scripted"), lambda _: "right")
    desk = Desk([one, other], "scripted")
    assert "same clips: 1." in desk.notices[0] and len(work(desk)) == 1
    assert list(trajprobe.load_run(other, RATER).pairs.label) == ["right_to_wrong"]


def test_a_line_that_a_full_disk_cut_off_spoils_no_later_one(run, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 9)
        raise OSError(errno.ENOSPC, "No space left on device")

    desk = Desk([run], "scripted")
    desk.answer("right")
    question = desk.current
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "fsync", full)
        desk.answer("wrong")
    assert desk.current == question
    desk.answer("several")
    assert sorted(states(run).values()) == ["right", "several"]


def test_released_labels_keep_their_meaning(tmp_path):
    run = shutil.copytree(DATA / "run-format-3", tmp_path / "run")
    shutil.copytree(DATA / "labelled-format-3", run, dirs_exist_ok=True)
    kept = {("maze", 1): "wrong", ("maze", 2): "wrong", ("maze", 4): "wrong"}
    kept |= {("pick_unique", 1): "several", ("pick_unique", 2): "right"}
    assert states(run) == kept
    assert list(trajprobe.load_run(run, RATER).pairs.label) == ["wrong_to_wrong", "stable", "unreadable"]
    desk = Desk([run], "scripted")
    assert (desk.current.job.sample.task, *steps_of(desk.current), desk.upcoming) == ("pick_unique", 4, None)
    assert Desk([run], "other", limit=1).current.job.sample.task == "maze"
    assert [desk.undo(), desk.undo()] == ["different", "same"]
    assert trajprobe.load_run(run, RATER).pairs.label.tolist() == ["unreadable"]


def test_requests_from_elsewhere_are_refused(run):
    with serving(run) as (_, url):
        good, home = {"turn": shown(url)["turn"], "action": "right"}, f"http://{urlsplit(url).netloc}"
        for place in "/", "/view", f"/{'0' * 32}/view", "/%C3%A9/view":
            assert call(home + place)[0] == 403
        assert call(f"{home}/{'0' * 32}/act", good)[0] == 403
        for origin in None, "null", "http://site.test", "http://127.0.0.1:1", home + ".site.test":
            assert call(url + "act", good, Origin=origin)[0] == 403
        assert call(url + "view", Origin="http://site.test")[0] == 403
        assert call(url + "view", Host="site.test")[0] == 400
        assert call(url + "act", good, Host="site.test", Origin="http://site.test")[0] == 400
        assert call(url + "act", good, **{"Content-Type": "text/plain"})[0] == 415
        assert call(url + "act", good | {"more": "x" * 2000})[0] == 413
        assert call(url + "act")[0] == 405 and call(url + "server.py")[0] == 404
        for body in ["right"], {"action": "right"}, good | {"action": "same"}, good | {"action": 1}:
            assert call(url + "act", body)[0] == 400
        assert not standing(run)
        assert call(url + "act", good, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200  # a tunnel


def test_a_repeated_request_or_one_for_an_unseen_clip_labels_nothing(run):
    with serving(run) as (_, url):
        assert call(url + "act", {"turn": 0, "action": "right"})[0] == 400
        for action, count in ("right", 1), ("wrong", 2), ("undo", 1):
            body = {"turn": shown(url)["turn"], "action": action}
            assert [call(url + "act", body)[0] for _ in range(2)] == [200, 409]
            assert len(standing(run)) == count


def test_the_command_prints_its_address_and_then_its_progress_without_torch(run):
    script = "import sys; sys.modules['torch'] = None; from trajprobe.cli import main; main()"
    command = [sys.executable, "-c", script, "label", str(run), "--no-browser"]
    environment = os.environ | {"LOGNAME": "scripted"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment) as child:
        try:
            url = re.search(r"http://127\.0\.0\.1:\S+", child.stdout.readline())[0]
            assert call(url + "act", {"turn": shown(url)["turn"], "action": "right"})[0] == 200
        finally:
            child.send_signal(signal.SIGINT)
        out, err = child.stdout.read(), child.stderr.read()
    assert (child.returncode, err) == (0, "")
    assert "ssh -L" in out and "1 of 3 clips" in out
    assert all(f"probe-trajectory {name} {run} --rater {RATER}" in out for name in ("table", "agree"))


def test_the_command_explains_what_it_refuses(cli, run):
    Desk([run], "scripted").answer("right")
    assert "give --name scripted" in cli("label", run, "--name Scripted").err
    for name in "''", "'<b>x</b>'", "'a b'", "a@b":
        assert "cannot name a rater" in cli("label", run, "--name", name).err
    assert "not a run folder" in cli("label nowhere --name scripted").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in cli("label", run, f"--name scripted --port {taken.getsockname()[1]}").err
    shutil.rmtree(run / "clips")
    outcome = cli("label", run, "--name scripted")
    assert outcome.code == 1 and "nothing to label" in outcome.err
