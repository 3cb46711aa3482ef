"""The Comp.×Rub. protocol: which frames are seen, what is asked, and how replies become scores."""

import json
import threading
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from clips import bench, code_of, coded, write_clip
from hypothesis import given
from hypothesis import strategies as st
from mock_judge import completion, flawless, write_task

import trajprobe
from trajprobe.probes.media import write_image, write_video
from trajprobe.probes.vlm import pictures
from trajprobe.probes.vlm.timing import grid, kept_nominations, windows, zoom


def zoom_everywhere(request):
    if request.kind == "window":
        return flawless(request) | {"frames_to_inspect_closely": request.frames[::2]}


def verdict():
    return trajprobe.load_run("run").verdicts.iloc[0]


@pytest.mark.parametrize(
    ("frames", "fps", "sizes", "completeness", "plain", "zoomed"),
    [
        (120, 24, [10, 10, 3], 11, (5, 38), (10, 88)),
        (121, 24, [10, 10, 3], 11, (5, 38), (10, 88)),
        (81, 16, [10, 10, 3], 11, (5, 38), (10, 88)),
        (192, 24, [10, 10, 10, 6], 17, (6, 58), (14, 138)),
        (240, 24, [10, 10, 10, 10, 5], 21, (7, 72), (16, 170)),
    ],
)
def test_calls_and_images_are_those_of_the_protocol(cli, server, frames, fps, sizes, completeness, plain, zoomed):
    command = f"{bench(frames=frames, fps=fps)} {server.options} --measure final --concurrency 1"
    assert f"or {zoomed[0]} with {zoomed[1]} if" in cli(command, "--dry-run").err
    assert cli(command).code == 0
    asked = server.take()
    assert (len(asked), sum(len(one.images) for one in asked)) == plain
    assert [len(one.frames) for one in asked] == [completeness, *sizes, 0]
    assert asked[1].frames == [n * fps // 4 for n in range(10)] and asked[2].frames[0] == asked[1].frames[-1]
    server.script = zoom_everywhere
    assert cli(command, "--out other").code == 0
    assert (len(server.requests), sum(len(one.images) for one in server.requests)) == zoomed


def test_the_zoom_follows_the_protocol():
    times = [frame / 24 for frame in range(120)]

    def spans(*nominated):
        return [(run[0].time, run[-1].time, len(run)) for run in zoom(times, nominated)]

    assert spans() == []
    assert spans(0.25, 2) == [(0, 0.75, 7), (1.5, 2.5, 9)]
    assert spans(2, 1) == [(0.5, 2.5, 17)]
    assert spans(1, 2.25) == [(0.5, 1.5, 9), (1.75, 2.75, 9)]
    assert spans(times[-1]) == [(times[-1] - 0.5, times[-1], 5)]
    assert kept_nominations([0, 6, 12], [7, "x", 12, 12, 0, 6]) == [12, 0]


@given(st.lists(st.floats(0.002, 0.6), max_size=150), st.sampled_from([1, 2, 4, 8, 2.5]))
def test_weak_spot_12_any_grid_runs_from_the_first_frame_to_the_last(gaps, fps):
    times = [0, *np.cumsum(gaps)]
    frames = [shot.frame for shot in grid(times, fps)]
    assert frames == sorted(set(frames)) and (frames[0], frames[-1]) == (0, len(gaps))
    parts = windows(frames)
    assert {frame for part in parts for frame in part} == set(frames) and max(map(len, parts)) <= 10
    assert all(one[-1] == other[0] and len(other) > 1 for one, other in pairwise(parts))


@pytest.mark.parametrize(("frames", "fps"), [(150, 30), (122, 24), (125, 24), (9, 6), (1, 24)])
def test_weak_spot_11_the_last_frame_is_always_seen_under_its_own_number(cli, server, frames, fps):
    server.script = zoom_everywhere
    assert cli(bench(frames=frames, fps=fps), server.options).code == 0
    ends = [one for one in server.requests if frames - 1 in one.frames]
    assert {one.kind for one in ends} == {"tier", "window"}
    for one in server.requests:
        seen = [code_of(image, 1) == 12 for image in one.images[1:]]
        assert seen == ([True] if one.kind == "outcome" else [frame == frames - 1 for frame in one.frames])


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("webm", "libvpx-vp9"), ("mov", "libx264")])
@pytest.mark.parametrize("seed", range(4))
def test_any_frame_that_the_zoom_may_want_is_kept_at_uneven_frame_rates(tmp_path, suffix, codec, seed):
    stamps = 700 + np.cumsum(np.random.default_rng(seed).integers(5, 90, 40))
    with av.open(tmp_path / f"clip.{suffix}", "w") as container:
        stream = container.add_stream(codec, rate=1000, width=64, height=36)
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(coded(3), format="rgb24")
            frame.pts = int(stamp)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    film = pictures.load_film(tmp_path / f"clip.{suffix}", [2, 4, 8])
    assert np.allclose(film.times, (stamps - stamps[0]) / 1000)
    for nominated in grid(film.times, 4):
        assert {shot.frame for shot in zoom(film.times, [nominated.time])[0]} <= film.jpegs.keys()


def test_pictures_have_the_protocols_sizes_and_truth_goes_only_where_it_should(cli, server):
    wide = np.full((720, 1280, 3), 90, np.uint8)
    folder = write_task(Path("data"), "untie_knot", picture=lambda *_: wide)
    write_image(folder / "input_image/lv1/untie_knot_lv1_001_gt.png", coded(7))
    (folder / "_gt_desc_untie_knot.json").write_text('"A straight rope."')
    Path("videos").mkdir()
    write_video(Path("videos/untie_knot_lv1_001.mp4"), [wide] * 2, 24)
    assert cli("score videos --suite data --out run", server.options).code == 0
    asked = {one.kind: one for one in server.requests}
    assert [image.size for image in asked["tier"].images] == [(768, 432), (64, 36), (512, 288), (512, 288)]
    assert [image.size for image in asked["window"].images] == [(768, 432), (512, 288), (512, 288)]
    assert {kind for kind, one in asked.items() if "A straight rope." in one.text} == {"tier", "window", "outcome"}
    assert {kind for kind, one in asked.items() if "Nothing melts." in one.text} == {"window", "count"}
    assert "all of untie_knot" in asked["tier"].text and "Make a video" not in asked["tier"].text + asked["window"].text
    assert not asked["count"].images


@pytest.mark.parametrize(
    ("options", "kinds", "scores"),
    [
        ("", "tier outcome window window window window count", (0.5, 1, 0.5, False)),
        ("--even-fps 2", "tier outcome window count", (0.5, 1, 0.5, False)),
        ("--even-fps 8 --no-windows", "tier outcome window count", (0.5, 1, 0.5, False)),
        ("--no-windows", "tier outcome window window count", (0.5, 1, 0.5, False)),
        ("--measure comp", "tier", (0.5, None, None, False)),
        ("--measure rub --even-fps 4", "window window count", (None, 1, None, True)),
    ],
)
def test_ablations(cli, server, options, kinds, scores):
    def script(request):
        if request.kind == "window":
            return flawless(request) | {"frames_to_inspect_closely": [24, 30]}
        return {"tier": 1} if request.kind == "tier" else None

    server.script = script
    done = cli(bench(frames=73), server.options, "--concurrency 1", options)
    assert " ".join(one.kind for one in server.requests) == kinds
    shown = json.loads(cli("table run --json").out)["scores"][0]
    assert (shown["comp"], shown["rub"], shown["final"], shown["strict"]) == scores
    assert ("departs from VGI-Bench's protocol" in done.out) == bool(options)


@pytest.mark.parametrize(
    "reply",
    [
        '{"checklist": [{"index": "2", "n_violations": "3"}, {"index": 1, "n_violations": 1.7}]}',
        'Sure:\n```json\n[{"index": 1, "violations": 1}, {"index": 2, "violations": 3}]\n```',
        '<think>{"checklist": []}</think>{"checklist": [{"index":1,"n_violations":1},{"index":2,"n_violations":3}]}',
        completion("", reasoning_content='[{"index": 1, "n_violations": 1}, {"index": 2, "n_violations": 3}]'),
    ],
)
def test_counts_in_any_accepted_form(cli, server, reply):
    server.script = lambda request: reply if request.kind == "count" else None
    assert cli(bench(), server.options).code == 0
    assert (verdict().rub, verdict().violations) == (0.375, {"1": 1, "2": 3})
    assert (verdict().strict, verdict().last_frame, verdict().outcome_and_process) == (False, True, False)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        pytest.param("count", "It all looks fine to me.", id="weak_spot_3-prose"),
        pytest.param("count", [{"index": 1, "n_violations": 0}], id="weak_spot_3-skipped-item"),
        pytest.param("count", [{"index": n, "n_violations": 0} for n in (0, 1)], id="weak_spot_3-from-zero"),
        pytest.param("count", [{"index": n, "n_violations": 0} for n in (1, 1, 2)], id="weak_spot_3-twice"),
        pytest.param("count", [{"index": n, "n_violations": -1} for n in (1, 2)], id="weak_spot_3-negative"),
        pytest.param("count", [{"index": n, "n_violations": None} for n in (1, 2)], id="weak_spot_3-null"),
        pytest.param("window", {"note": "fine"}, id="weak_spot_5_10-any-object"),
        pytest.param("window", {"evaluations": []}, id="weak_spot_5_10-no-evaluations"),
        pytest.param("window", {"evaluations": [{"comment": " "}]}, id="weak_spot_5_10-blank"),
        pytest.param("tier", {"tier": 3}, id="weak_spot_6-out-of-range"),
        pytest.param("tier", {"tier": True}, id="weak_spot_6-boolean"),
        pytest.param("tier", {"tier": 0.5}, id="weak_spot_6-fraction"),
        pytest.param("tier", '{"tier": 0, "tier": 2}', id="weak_spot_6-two-minds"),
        pytest.param("tier", completion({"tier": 2}, "length"), id="weak_spot_13-truncated"),
        pytest.param("tier", completion(None, "content_filter"), id="filtered"),
        pytest.param("tier", completion("", reasoning_content='If done, {"tier": 2}. But then'), id="draft"),
        pytest.param("outcome", {"success": "maybe"}, id="undecided"),
    ],
)
def test_weak_spot_15_a_bad_reply_is_asked_again_and_then_is_an_error_never_a_score(cli, server, kind, reply):
    server.script = lambda request: reply if request.kind == kind else None
    command = f"{bench()} {server.options}"
    done = cli(command)
    kinds = [one.kind for one in server.take()]
    assert done.code == 1 and "no usable reply in 3 tries" in done.out and kinds.count(kind) == 3
    assert verdict().status == "error" and verdict()[["comp", "rub", "final", "strict"]].isna().all()
    assert kind == "count" or "count" not in kinds  # nothing is built on a failed call
    server.script = lambda _: None
    assert cli(command).code == 0 and verdict().final == 1
    assert {one.kind for one in server.requests} == {kind, "count"}


def test_weak_spot_10_every_comment_reaches_the_count(cli, server):
    notes = [
        {"frame_indices": ["6", "twelve"], "comment": "It melts."},
        {"frame_indices": [999], "comment": "It jumps."},
    ]
    server.script = lambda request: (
        {"evaluations": notes, "frames_to_inspect_closely": ["6"]} if request.kind == "window" else None
    )
    assert cli(bench(), server.options).code == 0
    (count,) = [one for one in server.requests if one.kind == "count"]
    assert all(words in count.text for words in ("It melts.", "It jumps.", "Round 1", "Round 2, 8 per second"))


def test_weak_spot_13_repeats_vote_and_scores_have_an_interval(cli, server):
    tiers, counts = iter([2, 0, 1]), iter([5, 0, 1])

    def script(request):
        if request.kind == "count":
            return [{"index": 1, "n_violations": next(counts)}, {"index": 2, "n_violations": 0}]
        return {"tier": next(tiers)} if request.kind == "tier" else None

    server.script = script
    done = cli(bench(), server.options, "--repeats 3")
    assert (verdict().comp, verdict().rub, verdict().unanimous) == (0.5, 0.75, False)
    assert "1 of 1 scores" in done.out and "95% interval" in done.out
    assert {one.body["temperature"] for one in server.requests} == {0.7}


def test_weak_spot_14_each_video_is_decoded_once_and_samples_overlap(cli, server, monkeypatch):
    opened, read, meeting = [], pictures.read_timed, threading.Barrier(6, timeout=20)
    monkeypatch.setattr(pictures, "read_timed", lambda path, most: opened.append(path) or read(path, most))

    def script(request):
        if request.kind == "count":
            meeting.wait()  # breaks unless all six samples are under way at once
        return zoom_everywhere(request)

    server.script = script
    assert cli(bench(6), server.options).code == 0
    assert len(opened) == len(set(opened)) == 6 and not meeting.broken


def test_weak_spot_16_final_alone_skips_the_rubric_where_comp_is_0(cli, server):
    server.script = lambda one: {"tier": 0} if one.kind == "tier" and code_of(one.images[1]) == 1 else None
    assert cli(bench(2), server.options, "--measure final").code == 0
    assert sorted(one.kind for one in server.requests) == ["count", "tier", "tier", "window"]
    shown = json.loads(cli("table run --json").out)["scores"][0]
    assert (shown["final"], shown["strict"], shown["rub"]) == (
        0.5,
        0.5,
        None,
    )  # a mean of the better half would flatter


def test_weak_spot_19_replies_frames_and_traces_are_kept(cli, server):
    server.script = lambda one: 'Well. {"tier": 2, "reasoning": "=<b>bold"}' if one.kind == "tier" else None
    cli(bench(), server.options)
    calls = [json.loads(path.read_text()) for path in Path("run/calls").glob("??/*.json")]
    (tier,) = [call for call in calls if call["replies"][0]["text"].startswith("Well. ")]
    files = [Path("run/calls", part[1]) for part in tier["parts"] if isinstance(part, list)]
    assert len(calls) == 4 and len(files) == 4 and all(file.is_file() for file in files)
    (trace,) = json.loads(next(Path("run/readings").iterdir()).read_text())["judgement"]["passes"]
    assert trace["windows"][0]["frames"] == [0, 6, 12, 18, 24] and trace["checklist"][1]["rule"] == "Nothing melts."
    assert (
        "=&lt;b&gt;bold" in Path("run/report.html").read_text() and "'=<b>bold" in Path("run/verdicts.csv").read_text()
    )


def test_a_clip_over_the_limit_is_an_error_without_a_call(cli, server):
    command = bench()
    write_clip("videos/sorting/sorting_lv1_001.mp4", frames=70, fps=1)
    assert "limit of 60 s" in cli(command, server.options).out and not server.requests


def test_final_alone_gives_the_same_final_from_the_same_votes(cli, server):
    tiers, counts = iter([0, 2, 2]), iter([1, 1, 0])

    def script(request):
        if request.kind == "count":
            return [{"index": 1, "n_violations": next(counts)}, {"index": 2, "n_violations": 0}]
        return {"tier": next(tiers)} if request.kind == "tier" else None

    server.script, command = script, f"{bench()} {server.options} --repeats 3 --concurrency 1"
    for measure in ("all", "final"):
        assert cli(command, f"--measure {measure}").code == 0 and verdict().final == 0.75
