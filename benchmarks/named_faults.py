"""The checks of reader.py, and one more: the planted fault is charged to the right item of the rubric."""

from reader import check

from trajprobe.probes.rules import read_clip


def charged(reading):
    return {kind for kind, count in reading.violations.items() if count}


def is_named(case, reading):
    """A case whose `violation` is None must be charged with nothing."""
    return case.violation in charged(reading) if case.violation else not charged(reading)


def check_named(case, seed):
    readings = []

    def read(clip, rules, first_frame):
        readings.append(read_clip(clip, rules, first_frame))
        return readings[-1]

    checks, first = check(case, seed, read), readings[0][0]
    note = f"seed {seed}, {case.form} {case.fault}: {first.evidence}"
    return [*checks, ("the violation is named, with the input image", is_named(case, first), note)]
