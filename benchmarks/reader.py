"""How often the rule rater is right on clips with planted faults.

    python benchmarks/reader.py [CLIPS] [FIRST_SEED]

Every clip is read twice: with the input image, as in a run, and from the clip alone, as `read` does by default.
Every wrong clip is made again at another blur, drift and speed, and that pair must be stable.
"""

import sys
import tempfile
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

import cv2
from planted import KINDS, Case, Damage

from trajprobe.probes.labels import label_pair
from trajprobe.probes.media import read_frames
from trajprobe.probes.rules import read_clip


def read(path, case, alone, reader=read_clip):
    try:
        return reader(lambda: read_frames(path), case.rules, None if alone else case.first_frame)[0]
    except ValueError:
        return None


def check(case, seed, reader=read_clip):
    """Each check that a planted case allows, as (name, passed, note). `reader` is called as `read_clip` is."""
    cv2.setNumThreads(1)
    checks = []
    with tempfile.TemporaryDirectory() as folder:
        damage = Damage.draw(case.rng)
        clip = case.write(Path(folder, "one.mp4"), damage)
        twin = case.write(Path(folder, "twin.mp4"), Damage.draw(case.rng)) if case.state == "wrong" else None
        for way, alone in (("with the input image", False), ("from the clip alone", True)):
            reading = read(clip, case, alone, reader)
            state = reading.state if reading else "error"
            note = f"seed {seed}, {case.form} {case.fault}: {state} {reading and reading.evidence} {damage}"
            checks.append((f"state is right, {way}", state == case.state, note))
            if case.state != "right":
                checks.append((f"a faulty clip is not passed, {way}", state != "right", note))
            if twin:
                other = read(twin, case, alone, reader)
                label = label_pair(reading, other) if reading and other else "error"
                checks.append(
                    (
                        f"the same answer is stable, {way}",
                        label == "stable",
                        f"seed {seed}, {case.form} {case.fault}: {label}",
                    )
                )
                if reading and other and case.bend is None:
                    note = (
                        f"seed {seed}, {case.form} {case.fault}: {set(reading.answer or []) ^ set(other.answer or [])}"
                    )
                    checks.append(
                        (f"on a grid, it is the same to the letter, {way}", reading.answer == other.answer, note)
                    )
    return checks


def trial(seed):
    return check(Case(seed, *KINDS[seed % len(KINDS)]), seed)


def print_rates(trial, seeds):
    """Run `trial(seed)`, which gives checks, for each seed. Print each miss, then the rate of each check."""
    passed, tried = Counter(), Counter()
    with Pool() as pool:
        for checks in pool.imap(trial, seeds):
            for name, good, note in checks:
                tried[name] += 1
                passed[name] += good
                if not good:
                    print(f"missed ({name}): {note}", flush=True)
    for name in sorted(tried):
        print(f"{name}: {passed[name]} of {tried[name]} ({passed[name] / tried[name]:.1%})")


def main(clips=520, first_seed=100_000):
    print_rates(trial, range(first_seed, first_seed + clips))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
