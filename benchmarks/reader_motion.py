"""How often the readers of `clock_running` and `remove_obstacle` are right on clips with planted faults.

    python benchmarks/reader_motion.py clock|obstacle [CLIPS] [FIRST_SEED]

The checks are those of reader.py, and one more: the fault is charged to the right item of the rubric.
"""

import sys
from functools import partial

from planted_motion import CASES, FAULTS
from reader import check, print_rates

from trajprobe.probes.records import Reading
from trajprobe.probes.rules.clock_running import ClockReader
from trajprobe.probes.rules.footage import shows_scene
from trajprobe.probes.rules.remove_obstacle import ObstacleReader

READERS = {"clock": ClockReader, "obstacle": ObstacleReader}
FORMATS = [((640, 360), 49)] * 12 + [((832, 468), 81), ((1280, 720), 49), ((640, 360), 121)]


def trial(form, seed):
    faults, readings = list(FAULTS[form]), []
    case = CASES[form](seed, faults[seed % len(faults)], *FORMATS[seed % len(FORMATS)])

    def read_clip(clip, rules, first_frame):
        if first_frame is None and not shows_scene(first_frame := next(clip())):
            return Reading(state="unreadable", evidence=[]), None
        readings.append(READERS[form](first_frame, rules).read(clip))
        return readings[-1]

    checks = check(case, seed, read_clip)
    charged = {kind for kind, count in readings[0][0].violations.items() if count}
    fair = case.violation in charged if case.violation else not charged
    note = f"seed {seed}, {case.fault}: {charged}"
    # Another reading may have any name for a place; only `stable` matters.
    return [one for one in checks if "to the letter" not in one[0]] + [("the violation is named", fair, note)]


def main(form, clips=170, first_seed=100_000):
    print_rates(partial(trial, form), range(first_seed, first_seed + clips))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
