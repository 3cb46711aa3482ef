"""How often the rule rater is right on sliding puzzles and sorting clips with planted faults.

    python benchmarks/reader_tiles.py sliding_puzzle|sorting [CLIPS] [FIRST_SEED]

The checks are those of named_faults.py.
"""

import sys
from functools import partial

from named_faults import check_named
from planted_tiles import FAULTS, Case
from reader import print_rates


def trial(task, seed):
    faults = list(FAULTS[task])
    return check_named(Case(seed, task, faults[seed % len(faults)]), seed)


def main(task, clips=150, first_seed=100_000):
    print_rates(partial(trial, task), range(first_seed, first_seed + clips))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
