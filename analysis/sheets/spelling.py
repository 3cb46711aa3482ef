"""What one cell means. A cell that could mean two things is a ValueError."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import get_args

from trajprobe.probes.labels import LABELS, Label
from trajprobe.probes.records import State

_TO = r"(?: ?(?:[-=~]*>+|[→⇒⟶⟹➔➙➛➜➝➞➡⮕⭢↦⇨⇾⇢🡒🡪\uf0e0]\ufe0f?|-+|_) ?|[ _-]?to[ _-]?|\?| \? )"  # ? is a lost arrow
_RIGHT, _WRONG = "(?:right|correct|r|c)", "(?:wrong|incorrect|w)"
_PRIME = r"""(?: ?['′’‘ʹʼ`"”\u0301]+|[ _-]?prime)"""
_UNREADABLE = "(?:un|not)[ _-]?(?:readable|recogni[sz]able)"
_LABELS: dict[Label, str] = {
    "unreadable": _UNREADABLE,
    "stable": f"stable|unchanged|no[ _-]?change|{_RIGHT}{_TO}{_RIGHT}",
    "right_to_wrong": f"{_RIGHT}{_TO}{_WRONG}",
    "wrong_to_right": f"{_WRONG}{_TO}{_RIGHT}|self[ _-]?correct(?:ion|ed)",
    "wrong_to_wrong": rf"{_WRONG}{_TO}{_WRONG}{_PRIME}?|{_WRONG} ?\? ?{_WRONG}\?",
}
_STATES: dict[State, str] = {"right": _RIGHT, "wrong": _WRONG, "several": "several", "unreadable": _UNREADABLE}
_WHOLE = r"(\d{1,20})(?:[.,](?:0{1,2}|0{4,}))?"  # 1.000 and 1,000 may be a thousand
_STEP = f"(?:steps?[ _]?)?{_WHOLE}"
_MONTH = "(?:jan|ene|gen|f[eé][bv]|m[aä]r|a[pbv]r|ma[iy]|ju[nli]|aug|sep|o[cktu]t|nov|de[cz])[a-zé]*"
_DATE = rf"\d+([-/.]) ?\d+\1.*|\d+/\d+|\d+[-/. ]+{_MONTH}\b.*|{_MONTH}[-/. ]+\d.*|\d+[月월].*|[3-6]\d{{4}}"
_DITTO = r"""["'“”„′〃^↑-]+|ditto|idem|same|(?:same |see )?(?:as )?above"""
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—―−", "-"))


def tidy(cell: str) -> str:
    """Without spare spaces, invisible characters, or the `'` that keeps a spreadsheet from running it."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", "".join(one for one in cell if unicodedata.category(one) != "Cf"))
    cell = " ".join(cell.split())
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def plain(cell: str) -> str:
    cell = tidy(cell).casefold()
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).casefold().translate(_DASHES)


def name_key(name: str) -> str:
    """Blind to case, spacing, normal form and a last full stop. A space between digits counts."""
    key = plain(name).removesuffix(".")
    return re.sub(r"(?<!\d) | (?!\d)", "", key) if " " in key else key


def shown(cell: str) -> str:
    text = re.sub(r"[\0-\x1f\x7f-\x9f]", "\ufffd", tidy(cell))
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


@lru_cache(1024)
def label_in(cell: str) -> Label | None:
    text = plain(cell).removesuffix(".")
    return next((label for label, pattern in _LABELS.items() if re.fullmatch(pattern, text)), None)


def lacks_prime(cell: str) -> bool:
    """Whether it is wrong→wrong in other than our own spelling, which a person might use for a stable wrong answer."""
    return plain(cell) != "wrong_to_wrong" and bool(re.fullmatch(rf"{_WRONG}{_TO}{_WRONG}\.?", plain(cell)))


def label(cell: str) -> Label:
    if found := label_in(cell):
        return found
    raise ValueError(f"unknown label {shown(cell)}; the labels are {', '.join(LABELS)}")


def state(cell: str) -> State | None:
    found = next((state for state, pattern in _STATES.items() if re.fullmatch(pattern, plain(cell))), None)
    if not found and tidy(cell):
        raise ValueError(f"unknown state {shown(cell)}; the states are {', '.join(get_args(State))}")
    return found


def name(cell: str, column: str) -> str:
    if not (text := tidy(cell)):
        raise ValueError(f"the {column} is empty; unmerge any merged cells, and fill in every row")
    if re.fullmatch(_DITTO, plain(text)):
        raise ValueError(f"the {column} {shown(cell)} seems to stand for the cell above; write it out")
    return text


@lru_cache(1024)
def whole(cell: str, column: str = "step") -> int:
    """A seed or a step. An exponent is read only where no digit can have been rounded away."""
    text = plain(name(cell, column))
    if found := re.fullmatch(f"(?:seed[ _]?)?(-?){_WHOLE}" if column == "seed" else f"(){_STEP}", text):
        return int(found[1] + found[2])
    if (found := re.fullmatch(r"(\d)(?:[.,]|(?=e))(\d{0,20})e\+?(\d\d?)", text)) and len(found[2]) >= int(found[3]):
        places = int(found[3])
        if not found[2][places:].strip("0"):
            return int(found[1] + found[2][:places])
    raise ValueError(f"the {column} {shown(cell)} is not a plain whole number")


def interval_in(cell: str) -> tuple[int, int] | None:
    found = re.fullmatch(f"(?:from |label[ _]?)?{_STEP}(?:{_TO}| ){_STEP}", plain(cell))
    return (int(found[1]), int(found[2])) if found else None


def is_date(cell: str) -> bool:
    return bool(re.fullmatch(_DATE, plain(cell)))


@lru_cache(1024)
def steps(*cells: str) -> tuple[int, int]:
    """From one cell with an interval, or two with a step each."""
    if len(cells) == 2:
        found = whole(cells[0], "from_step"), whole(cells[1], "to_step")
    elif interval := interval_in(name(cells[0], "interval")):
        found = interval
    elif is_date(cells[0]):
        raise ValueError(f'the interval {shown(cells[0])} was turned into a date; type it again like "4 to 10"')
    else:
        raise ValueError(f'the interval {shown(cells[0])} is not two steps, like "4 to 10"')
    if found[0] >= found[1]:
        raise ValueError(f"from_step {found[0]} is not below to_step {found[1]}")
    return found


def skills(cell: str) -> list[str]:
    return [skill for part in re.split(r"[,;|+/\n]", cell) if (skill := tidy(part).strip("[]'\" "))]


def reads(parse: Callable[..., object], *cells: str) -> bool:
    try:
        parse(*cells)
    except ValueError:
        return False
    return True
