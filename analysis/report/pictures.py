"""What the page carries within it, so that it says most on its own: the figures, and the clips that matter most."""

import base64
import io
import mimetypes
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from trajprobe.analysis.courses import CHANGES
from trajprobe.analysis.plots.saving import Drawing
from trajprobe.analysis.plots.style import off_screen, save
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.tracks import Member

CARRIED_BYTES = 5 * 10**6
CAPTIONS = {
    "transitions": "Table 7 as a heatmap: percent (count), over the 95% interval.",
    "rates": "Each label's rate, with its 95% interval.",
    "states": "Every sample's state at each step.",
    "matrices": "The states on both sides of each interval, shaded by their share of it.",
    "filmstrip": "One sample, chosen for changing most. It is not a typical one.",
    "layers": "The norm of each video token as it leaves a layer, in the filmstrip's sample.",
    "recovery": "Recovery and damage, with 95% intervals.",
    "best_of": "Success against compute. Along a line, more seeds are finished.",
}


@dataclass(frozen=True)
class Picture:
    """Without `uri`, the caption says why it could not be drawn."""

    uri: str | None
    caption: str


def figures(drawings: dict[str, Drawing]) -> list[Picture]:
    return [_picture(name, draw) for name, draw in drawings.items()]


def carried(pool: Pool) -> dict[tuple[Member, str], str]:
    """The clips and overlays of changed pairs, corrections first, as far as they fit."""
    found: dict[tuple[Member, str], str] = {}
    room = CARRIED_BYTES
    for member, places in _changed(pool):
        new = [place for place in places if (member, place) not in found]
        files = {place: content for place in new if (content := _content(member.path / place, room + 1))}
        if (room := room - sum(map(len, files.values()))) < 0:
            break
        found |= {(member, place): _uri(content, Path(place)) for place, content in files.items()}
    return found


def _content(path: Path, most: int) -> bytes:
    """Empty if the file is lost, which must not cost the whole report."""
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError:
        return b""


def _changed(pool: Pool) -> Iterator[tuple[Member, list[str]]]:
    for label in CHANGES:
        for track in pool.tracks:
            for pair in track.pairs if track.rows else ():
                if pair.label == label:
                    rows = track.readings[pair.from_step], track.readings[pair.to_step]
                    yield track.member, [row[name] for row in rows for name in ("clip", "overlay") if name in row]


def _picture(name: str, draw: Drawing) -> Picture:
    form, content = "jpg" if name in ("filmstrip", "layers") else "svg", io.BytesIO()
    try:
        with off_screen(), matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            save(draw(), content, form, dpi=180)
    except ValueError as error:  # a lost clip must not cost the whole report
        return Picture(None, f"The {name} figure could not be drawn: {error}")
    return Picture(_uri(content.getvalue(), Path(f"{name}.{form}")), CAPTIONS[name])


def _uri(content: bytes, path: Path) -> str:
    kind = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
