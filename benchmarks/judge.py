"""`score` beside the official judge's call pattern, against a loopback server that takes 1 s for each reply.

    python benchmarks/judge.py [CLIPS]

The clips are 5 s of textured, moving 1280x720. Every second one is zoomed once. The official pattern is given every
advantage: it sends tiny requests, and spends no time on frames. Linux and macOS only.
"""

import json
import os
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
from interfaces import command
from mock_judge import MockJudge, flawless, write_task

LATENCY = 1
TASKS = ("sorting", "gears", "untie_knot", "maze_round")


def scene(seed):
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.random((9 * n, 16 * n, 3), np.float32), (1280, 720)) / n**0.5 for n in (1, 4, 16, 64)]
    return (sum(layers) * 135).astype(np.uint8)


def write_clip(path, picture):
    """A drifting picture with a ball on it, encoded as generators usually do."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=24, width=1280, height=720, options={"preset": "veryfast"})
        for t in range(121):
            frame = cv2.circle(np.roll(picture, t // 4, axis=1), (100 + 9 * t, 360), 50, (255, 0, 0), -1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def write_data(count):
    """Eight videos serve in turn. Each instance has its own image, so no two calls are alike."""
    scenes = [scene(seed) for seed in range(8)]
    for seed, picture in enumerate(scenes):
        write_clip(f"{seed}.mp4", picture)
    for task in TASKS:
        write_task(Path("data"), task, count=count // 4, picture=lambda _, n: np.roll(scenes[n % 8], n, axis=0))
        for number in range(1, count // 4 + 1):
            os.link(f"{number % 8}.mp4", Path("videos", f"{task}_lv1_{number:03}.mp4"))


def zoom_once(request):
    if (
        request.kind == "window"
        and request.frames[:2] == [0, 6]
        and any(f"Task: {t}" in request.text for t in TASKS[:2])
    ):
        return flawless(request) | {"frames_to_inspect_closely": [24]}


def official_pattern(server, count):
    """Clips one after another. For each: round 1 on two threads, the zoom, the count, then completeness."""
    body = json.dumps({"messages": [{}, {"content": [{"text": 'Reply "tier"'}]}]}).encode()

    def call(_):
        with urllib.request.urlopen(f"{server.url}/chat/completions", body) as response:
            return response.read()

    began = time.perf_counter()
    with ThreadPoolExecutor(2) as threads:
        for clip in range(count):
            for calls in (3, clip % 2, 1, 1):
                list(threads.map(call, range(calls)))
    return time.perf_counter() - began


def main(count):
    Path("videos").mkdir()
    write_data(4 * count)
    with MockJudge(LATENCY, keep=False) as server:
        server.script, seconds = zoom_once, {}
        for clips in (count, 4 * count):
            score = f"score videos --suite data --limit {clips} --out run{clips} {server.options}"
            if clips == count:
                command(f"{score} --dry-run", f"score --dry-run, {clips} clips")
            seconds[clips] = command(score, f"score, {clips} clips")
            command(score, f"  again, after {len(server.take())} calls")
            assert not server.requests
        theirs = official_pattern(server, count)
        print(f"The official pattern, {count} clips: {theirs:.0f} s for {len(server.take())} calls")
        print(f"score is {theirs / seconds[count]:.1f} times as fast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(int(sys.argv[1]) if sys.argv[1:] else 100)
