"""How a page is known to be a report, and the report of these results."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from trajprobe.analysis.experiments import Experiments
from trajprobe.analysis.run import Run

MARK = '<meta name="generator" content="probe-trajectory">'


def stamp(run: Run, experiments: Experiments) -> str:
    """The last line of a run's own page. It follows from what was read, since workers may be adding to the folder."""
    changed = [[one.changed for one in contrast.outcomes] for contrast in experiments.contrasts]
    facts = version("probe-trajectory"), run.path.resolve().name, changed, experiments.problem
    digest = hashlib.sha256(ascii(facts).encode())
    for part in (run, *experiments.runs):
        digest.update(ascii(part.record).encode())
        for one in part.sample_rows:
            digest.update(ascii(one.content()).encode())
    return f"\n<!-- {digest.hexdigest()} -->\n"


def bears(page: Path, ending: str) -> bool:
    return page.is_file() and page.read_bytes().endswith(ending.encode())
