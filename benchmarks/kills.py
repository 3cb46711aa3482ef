"""Kill a study at random moments and fill its disk. It must end as an undisturbed one does, with no work done twice.

    python benchmarks/kills.py [KILLS [SEED]]

Each try has one to three workers, and gets SIGKILL, SIGTERM or SIGINT, in all its processes or in one. When a run has
ended, the next begins, until enough kills have landed. Linux only. The full disk is a small tmpfs, which needs root.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
STUDY = ["--steps", "10", "--limit", "20", "--seeds", "0,1"]
RESULTS = ("pairs.csv", "scores.csv")
PATIENCE = 120  # seconds for a killed command to end


def witnessed(log):
    """The environment under which processes note their work in this file."""
    return {"WITNESS": str(Path(log).absolute()), "PYTHONPATH": str(HERE / "witness")}


def work_seen(log):
    """(made or again, process, folder) for each sample's snapshots or clips."""
    return [tuple(line.split()) for line in Path(log).read_text().splitlines()] if Path(log).exists() else []


def check(run, reference, log):
    for name in RESULTS:
        assert Path(run, name).read_bytes() == Path(reference, name).read_bytes(), f"{run}/{name} differs"
    assert not (again := [line for line in work_seen(log) if line[0] == "again"]), again
    assert not (left := list(Path(run).glob("*/**/.partial-*"))), left


def start(run, *options):
    with Path("output").open("w") as output:
        return psutil.Popen(
            [sys.executable, "-m", "trajprobe", *STUDY, "--out", run, *options],
            stdout=output,
            stderr=output,
            env=os.environ | witnessed(f"{Path(run).name}.log"),
            start_new_session=True,
        )


def stage(run):
    made = len(list(Path(run).glob("clips/*/*/seed*")))
    return "before the first clip" if not made else "while sampling" if made < 40 else "while rating or reporting"


def kill(command, chance):
    """Returns what was done, once every process of the command has gone."""
    family = [command, *command.children(recursive=True)]
    number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    target = chance.choice(["all", "all", "the command", "any one"])
    with suppress(ProcessLookupError):
        if target == "all":
            os.killpg(command.pid, number)
        else:
            os.kill((command if target == "the command" else chance.choice(family)).pid, number)
    command.wait(PATIENCE)
    _, alive = psutil.wait_procs(family, 25)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive), f"{number.name} to {target} left {alive}"
    return number.name, target


def killed_runs(wanted, chance, seconds):
    kills, runs = Counter(), 0
    while kills.total() < wanted:
        run, runs, status = f"killed-{runs}", runs + 1, None
        while status != 0:
            workers = chance.randint(1, 3)
            command = start(run, "--gpus", str(workers))
            # Most of a try is start-up, so two in three are killed only after some work has been done.
            lines, finished = len(work_seen(f"{run}.log")), stage(run).endswith("reporting")
            if patient := chance.random() < 2 / 3 and not finished:
                while command.poll() is None and len(work_seen(f"{run}.log")) == lines:
                    time.sleep(0.02)
            try:
                pause = chance.uniform(0, seconds / 4 if patient or finished else seconds)
                status = command.wait(pause if kills.total() < wanted else 600)
                assert status == 0, Path("output").read_text()
            except psutil.TimeoutExpired:
                kills[stage(run), *kill(command, chance)] += 1
        check(run, "undisturbed", f"{run}.log")
    for part in range(3):
        print(" ", dict(Counter(key[part] for key in kills.elements())))
    print(f"{kills.total()} kills in {runs} runs: the same results, and nothing made twice", flush=True)


def full_disk(chance):
    """The disk is filled a little after work has begun, and has a little more room each time."""
    disk, times = Path("disk"), 0
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)
    try:
        while True:
            lines = len(work_seen("run.log"))
            command = start("disk/run", "--gpus", str(chance.randint(1, 2)))
            while command.poll() is None and len(work_seen("run.log")) == lines and times < 8:
                time.sleep(0.02)
            if times < 8:
                with suppress(OSError), (disk / "filler").open("wb", 0) as filler:
                    filler.write(bytes(64 << 20))
                    filler.truncate(filler.tell() - chance.randrange(1 << 20))
            status, said = command.wait(PATIENCE), Path("output").read_text()
            (disk / "filler").unlink(missing_ok=True)
            if status == 0:
                break
            assert "No space left" in said and "Traceback" not in said, said
            times += 1
        check("disk/run", "undisturbed", "run.log")
    finally:
        subprocess.run(["umount", disk], check=True)
    print(f"{times} full disks: each was named; the same results, and nothing made twice")


def main(kills=50, seed=0):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    began = time.perf_counter()
    assert start("undisturbed").wait() == 0
    killed_runs(kills, random.Random(seed), time.perf_counter() - began)
    full_disk(random.Random(seed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*map(int, sys.argv[1:]))
