"""Which names a new task, instance or model may have, given that they become names of folders in a run."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

MAX_NAME_BYTES = 255  # what common file systems allow


def check_name(kind: str, name: str) -> None:
    """A name must be one folder's, and not a hidden one, which copies skip and runs use for unfinished files."""
    check_text(kind, name)
    if not name.strip() or name.startswith("."):
        fault = "is empty or begins with a dot"
    elif "/" in name or "\\" in name:
        fault = "has a slash in it"
    elif len(name.encode()) > MAX_NAME_BYTES:
        fault = f"is over the limit of {MAX_NAME_BYTES} bytes"
    else:
        return
    raise ValueError(f"the {kind} name {name!r} {fault}; rename it")


def default_folder(model: str, kind: str) -> Path:
    """For a run that is named after its model. Names such as Wan-AI/Wan2.2 stay below runs/."""
    path = PureWindowsPath(model)  # knows both kinds of slash
    if path.anchor or ".." in path.parts:
        raise ValueError(f"the model name {model!r} is a path; give a plain name with --model, or give --out")
    return Path("runs", f"{model}-{kind}")


def check_distinct(names: Iterable[tuple[str, str]]) -> None:
    """No two tasks, nor two instances of a task, may become one folder when a run is copied to macOS or Windows."""
    seen: dict[tuple[str, ...], tuple[str, ...]] = {}
    for task, instance in names:
        for path in ((task,), (task, instance)):
            if (other := seen.setdefault(tuple(map(folded, path)), path)) != path:
                raise ValueError(
                    f"{'/'.join(other)!r} and {'/'.join(path)!r} would be one folder on macOS or Windows; rename one"
                )


def folded(name: str) -> str:
    """The same for all names that some file system takes for one."""
    return unicodedata.normalize("NFD", name).casefold().rstrip(". ")


def printable(name: str) -> str:
    """A file's name as text that can be stored, even if its bytes are not UTF-8."""
    return name.encode(errors="replace").decode()


def check_text(kind: str, name: str) -> None:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError(f"the {kind} name {name!r} is not UTF-8, or has a control character in it; rename it")
