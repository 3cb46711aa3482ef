"""The result in plain words: self-correction as Table 7 counts it, and as Chain-of-Steps would."""

from trajprobe.analysis import measures
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool


def finding(pool: Pool, several_is_wrong: bool = False) -> list[str]:
    """There is none for runs that stand apart, nor beside a table that counts in another way than it does."""
    if several_is_wrong or not pool.countable or not pool.intervals:
        return []
    corrected = measures.corrected(pool)
    if not corrected.n:
        return ["No step pairs are labelled."]
    who = "The model" if len(pool.models) == 1 else "Together, the models"
    who = who if len(pool.members) == 1 else f"Together, the {len(pool.members)} runs"
    found = [f"{who} corrected a wrong answer in {_of(corrected)} step pairs {_share(corrected)}."]
    each = {run.name: measures.corrected(run) for run in pool.by("run")} if len(pool.members) > 1 else {}
    apart = [f"In {name} alone: {_of(one)} pairs {_share(one)}." for name, one in each.items() if one.n]
    if not pool.has_states:
        return found + apart
    from_wrong, several, recovered = measures.from_wrong(pool), measures.several(pool), measures.recovered(pool)
    if from_wrong.n:
        found.append(f"That is {from_wrong.count} of the {from_wrong.n} pairs that began wrong {_share(from_wrong)}.")
    else:
        found.append("No pair began with a wrong answer, so there was nothing to correct.")
    if several.n:
        found.append(
            f"Counted by sample, in the manner of Chain-of-Steps, {_of(several)} held several candidates at some step "
            f"{_share(several)}, and {recovered.count} were right at {measures.last_step(pool)} after being wrong or "
            f"undecided {_share(recovered)}."
        )
    return found + apart


def _of(estimate: Estimate) -> str:
    return f"{estimate.count} of {estimate.n}"


def _share(estimate: Estimate) -> str:
    assert estimate.ci95
    low, high = estimate.ci95
    return f"({estimate.percent:.1f}%, 95% interval {low:.1f} to {high:.1f})"
