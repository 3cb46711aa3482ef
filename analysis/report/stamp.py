"""How a page is known to be a report, and the report of these results."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from trajprobe.analysis.run import Run

MARK = '<meta name="generator" content="probe-trajectory">'


def stamp(run: Run) -> str:
    """The last line of a run's own page. It follows from what was read, since workers may be adding to the folder."""
    digest = hashlib.sha256(ascii((version("probe-trajectory"), run.path.resolve().name, run.record)).encode())
    for one in run.sample_rows:
        digest.update(ascii(one.content()).encode())
    return f"\n<!-- {digest.hexdigest()} -->\n"


def bears(page: Path, ending: str) -> bool:
    return page.is_file() and page.read_bytes().endswith(ending.encode())
