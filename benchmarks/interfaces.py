"""Time and peak memory of each command and Python call, in a process of its own, on a small and a large input.

    python benchmarks/interfaces.py [FOLDER]

The runs and clips are left in FOLDER if one is given. Linux and macOS only.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from planted import Case, Damage

BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024
TRACE = """
import time, torch, trajprobe, diffusers, PIL.Image
pipe = diffusers.WanImageToVideoPipeline.from_pretrained(trajprobe.MINI_WEIGHTS)
image = PIL.Image.open("small/instances/maze/maze_lv1_000/first_frame.png")
def call():
    began = time.perf_counter()
    pipe(image, "Maze", width=112, height=112, num_frames=9, num_inference_steps=40, guidance_scale=1,
         max_sequence_length=8, output_type="latent")
    return time.perf_counter() - began
plain, traced = [], []
for _ in range(15):
    plain.append(call())
    with trajprobe.trace(pipe):
        traced.append(call())
print(f"trace: {min(traced) / min(plain):.3f} times an untraced call (best of 15 each)")
"""


def measure(name, *arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{name} failed"
    seconds = time.perf_counter() - began
    print(f"{name:52}{seconds:7.2f} s{usage.ru_maxrss * BYTES_PER_UNIT / 1e6:7.0f} MB", flush=True)
    return seconds


def command(text, name=None):
    return measure(name or text, "-m", "trajprobe", *shlex.split(text))


def main(folder):
    os.chdir(folder)
    command("--help")
    for out, limit in (("small", 6), ("large", 117)):
        command(f"--limit {limit} --out {out}")
        command(f"--limit {limit} --out {out}", "  the same again, with nothing left to do")
        Path(out, "readings").rename(Path(out, ".readings"))
        for verb in ("rate", "table", "report"):
            command(f"{verb} {out}")
        measure(f"load_run({out!r})", "-c", f"import trajprobe; trajprobe.load_run({out!r})")
    for seed, form in enumerate(["agent", "line", "pick"], 900):
        case = Case(seed, form, "none", (1280, 720))
        case.frames = 120
        case.write(Path("clip.mp4"), Damage())
        rules = {key: ",".join(map(str, value)) for key, value in case.rules.model_dump(exclude={"task"}).items()}
        options = " ".join(f"--{key} {value}" for key, value in rules.items())
        command(f"read clip.mp4 --task {case.rules.task} {options}", f"read, {form}, 120 frames of 1280x720")
    subprocess.run([sys.executable, "-c", TRACE], check=True, stderr=subprocess.DEVNULL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
