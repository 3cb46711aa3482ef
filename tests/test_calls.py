"""Money and faults: the cache, the budget, retries, keys, and what is sent where."""

import json
import random
import socket
import time
from email.utils import formatdate
from pathlib import Path

import pandas as pd
import pytest
from clips import bench, code_of, write_clip
from mock_judge import Response, completion, flawless

import trajprobe
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.remote import Remote

KEY = "sk-secret-0123456789"


def refusal(status, message, **headers):
    return Response({"error": {"message": message}}, status, headers)


def by_the_pixels(request):
    """A judge whose every reply follows from what it is shown."""
    codes = [code_of(image) for image in request.images[1:]]
    if request.kind == "window":
        return {"evaluations": [{"frame_indices": request.frames, "comment": f"code {codes[0]}"}]}
    if request.kind == "count":
        return [{"index": n, "n_violations": int(request.text.partition("code ")[2].split()[0]) % n} for n in (1, 2)]
    return {
        "tier": {"tier": codes[0] % 3},
        "outcome": {"success": codes[0] % 2 == 0},
        "state": {"state": ["right", "wrong", "wrong", "unreadable"][codes[0] % 4]},
        "same": {"same_answer": codes[0] // 4 == codes[-1] // 4},
    }[request.kind]


def question(request):
    return json.dumps([part for part in request.body["messages"][1]["content"] if "An earlier reply" not in str(part)])


@pytest.mark.parametrize("seed", range(3))
def test_no_injected_fault_becomes_a_result_and_a_rerun_pays_only_for_what_is_missing(cli, server, seed):
    rng = random.Random(seed)
    bench(5)
    for number in range(1, 6):
        for step in range(4):
            write_clip(f"steps/sorting/sorting_lv1_{number:03}_steps/step_{step:03}.mp4", rng.randrange(12))
    command = f"import steps --steps 4 --suite data {server.options} --timeout 1"
    server.script = by_the_pixels
    assert cli(command, "--timeout 60 --out clean").code == 0
    needed, answered, clean = {question(one) for one in server.take()}, set(), trajprobe.load_run("clean")
    doomed = set(rng.sample(sorted(needed), 6))
    faults = [
        lambda: refusal(429, "slow down"),
        lambda: refusal(500, "oops"),
        lambda: Response("<html>Bad gateway</html>", 502),
        lambda: time.sleep(1.2) or refusal(500, "too late to be heard"),
        lambda: completion("I think that the video is right, tier 2."),
        lambda: completion(""),
        lambda: completion('{"tier": 2, "state": "right", "reaso', "length"),
        lambda: Response({"error": {"code": 502, "message": "upstream"}}),
    ]

    def script(request):
        if len(server.requests) > 1 and (question(request) in doomed or rng.random() < 0.3):
            return rng.choice(faults)()
        answered.add(question(request))
        return by_the_pixels(request)

    server.script = script
    assert cli(command, "--out run").code == 1
    run = trajprobe.load_run("run")
    assert set(run.gaps.status) == {"error"}
    assert len(run.pairs.merge(clean.pairs)) == len(run.pairs)
    assert len(run.scores.merge(clean.scores)) == (run.scores.status == "ok").sum()
    assert run.scores[run.scores.status != "ok"].final.isna().all()
    server.script = by_the_pixels
    server.take()
    assert cli(command, "--timeout 60 --out run").code == 0
    assert sorted(map(question, server.take())) == sorted(needed - answered)
    for name in ("pairs.csv", "scores.csv", "verdicts.csv"):
        assert Path("run", name).read_bytes() == Path("clean", name).read_bytes()


def test_weak_spot_9_a_new_video_rubric_or_judge_gets_new_verdicts(cli, server):
    command, server.script = f"{bench(2)} {server.options}", by_the_pixels

    def asked(*options):
        assert cli(command, *options).code == 0
        return sorted(one.kind for one in server.take()), list(trajprobe.load_run("run").scores.comp)

    assert asked()[1] == [0.5, 1]
    assert asked() == ([], [0.5, 1])
    write_clip("videos/sorting/sorting_lv1_001.mp4", 3)
    assert asked() == (["count", "outcome", "tier", "window"], [0, 1])
    Path("data/sorting/judge_spec/_judge_rubric_sorting.json").write_text(
        '{"rubric": ["solve sorting.", "Nothing jumps.", "Nothing burns."]}'
    )
    assert asked()[0] == ["count", "count", "window", "window"]
    assert len(asked("--rater openai:other")[0]) == len(asked("--temperature 1")[0]) == 8
    assert asked("--max-tokens 9000")[0] == asked("--measure comp")[0] == asked()[0] == []
    assert "fits several" in cli("table run --rater openai").err
    assert json.loads(cli("table run --rater other --json").out)["rater"].startswith("openai:other@")


def test_weak_spot_17_a_dry_run_counts_and_a_budget_stops_cleanly(cli, server):
    command = f"{bench(3)} {server.options}"
    assert "12 calls with 36 images, or 15 with 66" in cli(command, "--dry-run").err
    assert not Path("run").exists() and not server.requests
    done = cli(command, "--max-calls 6")
    assert done.code == 3 and "Stopped at --max-calls" in done.err and len(server.take()) == 6
    assert list(pd.read_csv("run/scores.csv").status) == ["ok", "unrated", "unrated"]
    assert "Calls    6 calls" in cli(command, "--dry-run").err
    assert cli(command, "--max-calls 6").code == 0 and len(server.take()) == 6
    assert "0 calls with 0 images\n" in cli("rate run --dry-run", server.options).err


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (refusal(401, f"Incorrect API key provided: {KEY}"), "401: Incorrect API key provided: [key]"),
        (Response([{"error": {"code": 400, "message": "API key not valid."}}], 400), "400: API key not valid."),
        (refusal(404, "no such model"), "404: no such model"),
        (refusal(400, "At most 1 image(s) may be provided in one request."), "in one request. Raise the server's"),
        (Response({"error": {"code": "insufficient_quota", "message": "Pay up"}}, 429), "429: Pay up"),
        (refusal(429, "Daily quota", **{"Retry-After": "86400"}), "asks to wait 86400 s"),
        (Response("<html>Welcome</html>"), "not a chat completion"),
        (Response("", 307, {"Location": "/elsewhere"}), "307"),
    ],
)
def test_weak_spot_17_a_refusal_stops_at_the_first_call_in_the_servers_words(cli, server, monkeypatch, response, words):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = lambda _: response
    done = cli(bench(5), server.options)
    assert done.code == 1 and words in done.err and len(server.requests) == 1
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    stored = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in [*stored, (done.out + done.err).encode()])


@pytest.mark.parametrize("form", ["seconds", "date", "body"])
def test_weak_spot_17_retry_after_holds_back_every_thread(cli, server, form):
    told = []

    def script(request):
        if len(server.requests) > 1 and not told:
            told.append(request.time)
            if form == "body":
                return Response('[{"error": {"details": [{"retryDelay": "1s"}]}}]', 429)
            return refusal(429, "wait", **{"Retry-After": "1" if form == "seconds" else formatdate(time.time() + 2)})

    server.script = script
    done = cli(bench(4), server.options, "--concurrency 2")
    assert done.code == 0 and "answered 429" in done.err
    assert len(server.requests) == 17
    assert sum(one.time < told[0] + 1 for one in server.requests) <= 8  # unheld, the other thread would ask all 16


def test_a_clip_that_the_server_rejects_does_not_hold_up_the_rest(cli, server):
    server.script = lambda one: refusal(400, "unsafe") if one.images and code_of(one.images[-1]) == 1 else None
    command = f"{bench(3)} {server.options} --concurrency 1"
    assert "400: unsafe" in cli(command).err
    assert cli(command).code == 1
    assert list(trajprobe.load_run("run").scores.status) == ["error", "ok", "ok"]


def test_a_model_that_only_writes_prose_is_not_paid_for_long(cli, server):
    server.script = lambda _: "Lovely video."
    done = cli(bench(12), server.options, "--concurrency 1")
    assert done.code == 1 and "20 questions in a row" in done.err and len(server.requests) == 60


def test_a_server_that_is_not_there(cli):
    with socket.socket() as ours:  # bound and not listening, so the port is nobody else's
        ours.bind(("127.0.0.1", 0))
        done = cli(bench(), f"--rater openai:x --base-url http://127.0.0.1:{ours.getsockname()[1]}")
    assert done.code == 1 and "no reply from" in done.err and "\n1 calls" in done.err


def test_sheets_get_past_a_limit_of_one_image(cli, server):
    server.script = lambda one: refusal(400, "At most 1 image(s) may be provided") if len(one.images) > 1 else None
    assert cli(bench(), server.options, "--sheets").code == 0
    assert sorted(len(one.images) for one in server.requests) == [0, 1, 1, 1]
    assert trajprobe.load_run("run").scores.final[0] == 1


def test_a_study_finds_an_image_limit_before_it_loads_the_model(cli, server, monkeypatch):
    monkeypatch.setattr("trajprobe.models.loading.load_generator", lambda *_: pytest.fail("a model was loaded"))
    server.script = lambda one: refusal(400, "Too many images") if len(one.images) > 8 else None
    done = cli("--limit 2", server.options)
    assert done.code == 1 and "Too many images" in done.err and len(server.requests) == 1 and not Path("runs").exists()


def test_nothing_is_sent_unless_this_command_names_the_rater(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    command = bench()
    assert "name a VLM with --rater" in cli(command).err and not server.requests
    assert cli(command, "--rater openai:mock --max-calls 1").code == 3
    before = Path("run/run.json").read_bytes()
    assert "name it with --rater" in cli("rate run").err
    assert cli("table run").code == cli("report run").code == 0
    assert len(server.requests) == 1 and Path("run/run.json").read_bytes() == before


def test_a_failed_start_leaves_the_last_raters_results_in_place(cli, server):
    cli(bench(), server.options)
    before, server.script = Path("run/scores.csv").read_bytes(), lambda _: refusal(401, "no")
    assert cli("rate run", server.options, "--rater openai:other").code == 1
    assert cli("rate run", server.options, "--rater openai:other --max-calls 0").code == 3
    assert Path("run/scores.csv").read_bytes() == before and trajprobe.load_run("run").scores.final[0] == 1


def test_few_fields_are_sent(cli, server):
    server.script = lambda one: flawless(one) | ({"reasoning": "\ud83d"} if one.kind == "tier" else {})
    assert cli(bench(), server.options, "--measure comp").code == 0
    (request,) = server.take()
    assert "Authorization" not in request.headers
    assert request.body | {"messages": None} == {
        "model": "mock",
        "messages": None,
        "response_format": {"type": "json_object"},
        "temperature": 0,
        "max_tokens": 8000,
    }
    fields = """'{"max_tokens": null, "top_k": 3}'"""
    cli("rate run", server.options, "--rater openai:google/gemini-3-flash --json-schema --request-fields", fields)
    assert set(server.requests[0].body) == {"model", "messages", "response_format", "top_k"}
    assert all("required" in one.body["response_format"]["json_schema"]["schema"] for one in server.requests)


def test_the_preset_is_the_papers_judge_and_gets_only_its_own_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    backend = RaterChoice("gemini").settings().backend
    assert (backend.model, backend.temperature) == ("gemini-3-flash-preview", None)
    with pytest.raises(ValueError, match="set GEMINI_API_KEY"):
        Remote(backend, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rater openai:", "unknown rater"),
        ("--repeats 3", "does not apply to the rule rater"),
        ("--rater openai:x --repeats 2", "must be odd"),
        ("--rater openai:x --repeats 3 --temperature 0", "would be the same"),
        ("--rater openai:x --even-fps nan", "--even-fps must be"),
        ("--rater openai:x --concurrency 0", "--concurrency must be"),
        ("--rater openai:x --base-url localhost:8000", "must begin with http"),
        (f"--rater openai:x --base-url http://me:{KEY}@localhost", "takes no password"),
        ("--rater openai:x --request-fields [1]", "must be a JSON object"),
        ("--rater local:data", "holds no .safetensors"),
        ("--rater local:data --base-url http://localhost", "does not apply to a local model"),
    ],
)
def test_bad_rater_options_get_one_line_and_leave_nothing(cli, options, cause):
    done = cli(bench(), options, "--dry-run")
    assert done.code == 1 and done.err.count("\n") == 1 and cause in done.err and KEY not in done.err
    assert not Path("run").exists()


@pytest.mark.parametrize("concurrency", [1, 32])
def test_clips_that_are_always_rejected_do_not_block_anothers_retry(cli, server, concurrency):
    def script(request, prose=True):
        code = code_of(request.images[-1]) if request.images else None
        if code in (2, 3):
            return refusal(400, "Only safe images are allowed")
        return "Lovely." if code == 4 and prose else None

    command, server.script = f"{bench(4)} {server.options}", script
    cli(command, "--concurrency 1")
    server.script = lambda request: script(request, prose=False)
    done = cli(command, f"--concurrency {concurrency}")
    assert list(trajprobe.load_run("run").scores.status) == ["ok", "error", "error", "ok"]
    assert done.code == 1 and "stopped" not in done.err


def test_a_dummy_key_that_is_a_word_leaves_replies_alone(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    server.script = lambda one: {"tier": 2, "reasoning": "It hits anything."} if one.kind == "tier" else None
    cli(bench(), server.options)
    assert trajprobe.load_run("run").verdicts.evidence[0][0] == "It hits anything."
