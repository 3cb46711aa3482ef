"""Time and peak memory of each command and Python call, in a process of its own, on small and large inputs.

    python benchmarks/interfaces.py [FOLDER]

Runs are named by their number of samples. Memory is that of the largest single process.
The runs and clips are left in FOLDER if one is given. Linux and macOS only, with chromium on the PATH.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kills import RESULTS
from planted import Case, Damage
from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024
TRACE = """
import diffusers, meters, statistics, trajprobe, PIL.Image
pipe = diffusers.WanImageToVideoPipeline.from_pretrained(trajprobe.MINI_WEIGHTS)
image = PIL.Image.open("6/instances/maze/maze_lv1_000/first_frame.png")
def call():
    pipe(image, "Maze", width=112, height=112, num_frames=9, num_inference_steps=40, guidance_scale=1,
         max_sequence_length=8, output_type="latent")
print(f"trace adds {statistics.median(meters.capture_share(pipe, call) for _ in range(9)):.2%} to a call")
"""
NOTEBOOK = """
import nbclient, nbformat, sys
notebook = nbformat.read(f"{sys.argv[1]}/transition_heatmaps.ipynb", 4)
notebook.cells[1].source = notebook.cells[1].source.replace("../runs/wan-mini", sys.argv[2])
nbclient.execute(notebook)
"""
FRAMES = "import trajprobe; run = trajprobe.load_run({!r}); run.pairs, run.readings, run.scores, run.gaps"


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


def browse(page):
    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        tab, began = browser.new_page(), time.perf_counter()
        tab.goto(page.resolve().as_uri())
        opened = time.perf_counter()
        tab.locator(".table7 tr[data-name=all] button").nth(1).click()
        tab.wait_for_selector("dialog article")
        print(f"  {page.stat().st_size / 1e6:.1f} MB, opens in {opened - began:.2f} s", end="")
        print(f"; a cell in {time.perf_counter() - opened:.2f} s", flush=True)


def main(folder):
    os.chdir(folder)
    for text in ("--help", "doctor", "doctor --model wan-mini"):
        command(text)
    for out in ("6", "117"):
        stock = command(f"--limit {out} --stock --out {out}-stock")
        print(f"  {stock / command(f'--limit {out} --out {out}'):.2f} times as fast as --stock")
        same = Path(out, "pairs.csv").read_bytes() == Path(f"{out}-stock", "pairs.csv").read_bytes()
        print(f"  pairs.csv is {'the same' if same else 'not the same'}")
        command(f"--limit {out} --out {out}", "  the same again, with nothing left to do")
        command(f"--limit {out} --stop-after 4 --out {out}-early")
        command(f"--limit {out} --gpus 2 --device cpu --out {out}-two")
        command(f"--limit {out} --capture-only --out {out}-apart")
        command(f"decode {out}-apart")
        for other in (f"{out}-two", f"{out}-apart"):
            assert all(Path(other, name).read_bytes() == Path(out, name).read_bytes() for name in RESULTS), other
    command("--limit 117 --seeds 0-9 --out 1170")
    command("--limit 117 --seeds 0-9 --out 1170", "  the same again, with nothing left to do")
    measure("enlarge 117 to 11700", str(HERE / "large_run.py"), "117", "11700", "100")
    for out in ("6", "117", "1170"):
        Path(out, "readings").rename(Path(out, ".readings"))
        command(f"rate {out}")
    for out in ("6", "117", "1170", "11700"):
        command(f"table {out}")
        command(f"report {out}")
        command(f"table {out}/pairs.csv")
        command(f"measures {out}")
        command(f"compare {out} {'117-stock' if out != '11700' else '11700/pairs.csv --mixed'}")
        measure(f"trajprobe.table7({out!r}).frame", "-c", f"import trajprobe; trajprobe.table7({out!r}).frame")
        if out != "11700":  # it has no clips
            command(f"figures {out}")
        browse(Path(out, "report.html"))
        measure(f"load_run({out!r}), with its data frames", "-c", FRAMES.format(out))
    for out in ("6", "117", "1170"):
        measure(f"the heatmap notebook on {out}", "-c", NOTEBOOK, str(HERE.parent / "notebooks"), out)
    for seed, form in enumerate(["agent", "line", "pick"], 900):
        case = Case(seed, form, "none", (1280, 720))
        case.frames = 120
        case.write(Path("clip.mp4"), Damage())
        rules = {key: ",".join(map(str, value)) for key, value in case.rules.model_dump(exclude={"task"}).items()}
        options = " ".join(f"--{key} {value}" for key, value in rules.items())
        command(f"read clip.mp4 --task {case.rules.task} {options}", f"read, {form}, 120 frames of 1280x720")
    subprocess.run(
        [sys.executable, "-c", TRACE], check=True, stderr=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": str(HERE)}
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
