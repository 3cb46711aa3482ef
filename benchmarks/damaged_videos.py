"""What becomes of videos that are cut off or damaged.

    python benchmarks/damaged_videos.py [FILES_PER_CELL] [FIRST_SEED]

Clips with planted faults are saved in each form, then harmed in each way at seeded places. A harmed file is refused
with an error that names it, or is read with every pixel intact, or is read with other pixels. In the last case the rule
rater's reading is set against that of the sound file: it is the same if the two make a stable pair and have the same
Final score. A crash, a hang or any other error ends the script.
"""

import faulthandler
import hashlib
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import av
import cv2
import numpy as np
from planted import Case

from trajprobe.probes.labels import label_pair
from trajprobe.probes.media import read_frames
from trajprobe.probes.rules import read_clip

X264, VPX = {"preset": "veryfast", "g": "16"}, {"crf": "20", "b": "1M", "cpu-used": "8", "g": "16"}
FORMS = {  # the encoder, its options, and the container's
    "h264.mp4": ("libx264", X264, {}),
    "h264-faststart.mov": ("libx264", X264, {"movflags": "faststart"}),
    "h264-fragments.mp4": ("libx264", X264, {"movflags": "frag_keyframe+empty_moov"}),
    "h264.mkv": ("libx264", X264, {}),
    "hevc.mov": ("libx265", {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}, {}),
    "av1.mp4": ("libsvtav1", {"preset": "12", "svtav1-params": "lp=1"}, {}),
    "mpeg4.mp4": ("mpeg4", {"b": "1M"}, {}),
    "vp8.webm": ("libvpx", VPX, {}),
    "vp9.webm": ("libvpx-vp9", VPX, {}),
    "vp9-streamed.webm": ("libvpx-vp9", VPX, {"live": "1"}),
}
HARMS = ("cut", "zeros", "garbage", "hole", "header", "bit", "empty")
SCENES = [("agent", "none"), ("agent", "wall"), ("line", "dead_end"), ("pick", "none")]
OUTCOMES = ("refused", "intact", "same reading", "other reading")
PATIENCE = 120  # seconds for one file


def save(path, frames, codec, options=None, container_options=None):
    with av.open(path, "w", options={"fflags": "bitexact", **(container_options or {})}) as container:
        stream = container.add_stream(codec, rate=16, options={"threads": "1", **(options or {})})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    return path


def harmed(content, harm, rng):
    """Blocks are of 512 to 8,192 bytes. A header gets 16 bytes of garbage, within its first 600."""
    data, place, count = bytearray(content), int(rng.integers(len(content))), 512 << int(rng.integers(5))
    if harm == "header":
        place, count = max(content.find(b"moov"), 0) * int(rng.integers(2)) + int(rng.integers(600)), 16
    block = data[place : place + count]
    if harm in ("cut", "empty"):
        del data[place if harm == "cut" else 0 :]
    elif harm == "bit":
        data[place] ^= 1 << int(rng.integers(8))
    else:
        data[place : place + count] = {"zeros": bytes(len(block)), "hole": b""}.get(harm, rng.bytes(len(block)))
    return bytes(data) if data != content else harmed(content, harm, rng)


def pixels(path):
    """Each frame's digest, or None if the file is refused by name."""
    try:
        return [hashlib.sha1(frame).digest() for frame in read_frames(path)]
    except ValueError as error:
        if str(path) not in str(error):
            raise
        return None


@cache
def scene(number):
    case = Case(number, *SCENES[number])
    return case, [case._fit(case.frame(time)) for time in np.linspace(0, 1, case.frames)]


def reading(path, case):
    return read_clip(lambda: read_frames(path), case.rules, case.first_frame)[0]


def trials(seeds, form):
    """The count of each (form, harm, outcome)."""
    cv2.setNumThreads(1)
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(len(SCENES)):
            case, frames = scene(number)
            path = save(Path(folder, form), frames, *FORMS[form])
            content, sound, truth = path.read_bytes(), pixels(path), reading(path, case)
            assert sound and truth.state == case.state, (form, SCENES[number], truth)
            for seed in seeds[number :: len(SCENES)]:
                for harm in HARMS if seed == seeds[number] else HARMS[:-1]:
                    faulthandler.dump_traceback_later(PATIENCE, exit=True)
                    path.write_bytes(harmed(content, harm, np.random.default_rng([seed, *f"{form} {harm}".encode()])))
                    if (seen := pixels(path)) is None or seen == sound:
                        outcome = "intact" if seen else "refused"
                    elif label_pair(truth, other := reading(path, case)) == "stable" and other.final == truth.final:
                        outcome = "same reading"
                    else:
                        outcome = "other reading"
                        print(f"{form}, {harm}, seed {seed}: {truth.state} is read as {other.state}", flush=True)
                    counts[form, harm, outcome] += 1
    faulthandler.cancel_dump_traceback_later()
    return counts


def main(files=40, first_seed=0):
    os.environ["SVT_LOG"] = "0"
    with ProcessPoolExecutor() as pool:
        counts = sum(pool.map(partial(trials, range(first_seed, first_seed + files)), FORMS), Counter())
    print(f"{'':20}", *(f"{name:>14}" for name in ("files", *OUTCOMES)))
    for group in (*HARMS, *FORMS, "all"):
        row = [sum(n for key, n in counts.items() if key[2] == one and group in (*key, "all")) for one in OUTCOMES]
        print(f"{group:20}", *(f"{n:14}" for n in (sum(row), *row)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
