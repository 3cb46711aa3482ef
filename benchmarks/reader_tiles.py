"""How often the rule rater is right on sliding puzzles and sorting clips with planted faults.

    python benchmarks/reader_tiles.py sliding_puzzle|sorting [CLIPS] [FIRST_SEED]

The checks are those of reader.py, and that a planted violation is named. Each clip is read in both ways.
"""

import sys
from functools import partial

from planted_tiles import FAULTS, Case
from reader import check, print_rates

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.footage import shows_scene


def trial(task, seed):
    faults, readings = list(FAULTS[task]), []
    case = Case(seed, task, faults[seed % len(faults)])

    def read(clip, _rules, first_frame):
        if first_frame is None and not shows_scene(first_frame := next(clip())):
            return Reading(state="unreadable", evidence=["the first frame is blank or noise"]), first_frame
        readings.append(case.reader(first_frame).read(clip))
        return readings[-1]

    checks = check(case, seed, read)
    if case.violation:
        reading = readings[0][0]
        note = f"seed {seed}, {task} {case.fault}: {reading.evidence}"
        checks.append(
            ("the violation is named, with the input image", bool(reading.violations.get(case.violation)), note)
        )
    return checks


def main(task, clips=150, first_seed=100_000):
    print_rates(partial(trial, task), range(first_seed, first_seed + clips))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
