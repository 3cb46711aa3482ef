"""How often the readers of `clock_running` and `remove_obstacle` are right on clips with planted faults.

    python benchmarks/reader_motion.py clock|obstacle [CLIPS] [FIRST_SEED]

The checks are those of named_faults.py.
"""

import sys
from functools import partial

from named_faults import check_named
from planted_motion import CASES, FAULTS
from reader import print_rates

FORMATS = [((640, 360), 49)] * 12 + [((832, 468), 81), ((1280, 720), 49), ((640, 360), 121)]


def trial(form, seed):
    faults = list(FAULTS[form])
    case = CASES[form](seed, faults[seed % len(faults)], *FORMATS[seed % len(FORMATS)])
    # Another reading may have any name for a place; only `stable` matters.
    return [one for one in check_named(case, seed) if "to the letter" not in one[0]]


def main(form, clips=170, first_seed=100_000):
    print_rates(partial(trial, form), range(first_seed, first_seed + clips))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
