"""The networks' outputs in a sample's early steps, from which its branches go on. All can be computed again."""

import hashlib
from pathlib import Path

lazy from safetensors.torch import load, save

from trajprobe.probes.files import discard, write_whole
lazy from trajprobe.hooks.replay import Tape


def read_tape(folder: Path) -> Tape:
    """The longest that is whole, which its name vouches for."""
    for path in sorted(folder.glob("[!.]*.safetensors"), reverse=True):
        try:
            content = path.read_bytes()
        except FileNotFoundError:  # another command has just written a longer one
            continue
        if path.stem.endswith(_digest(content)):
            return _parsed(content)
        discard(path)
    return []


def tape_length(folder: Path) -> int:
    """Its steps, by the file's name alone."""
    return max((int(path.name[:3]) for path in folder.glob("[0-9][0-9][0-9]-*.safetensors")), default=0)


def write_tape(folder: Path, tape: Tape) -> None:
    tensors = {
        f"{step:03}.{number}.{index}": tensor.contiguous()
        for step, passes in enumerate(tape)
        for number, outputs in enumerate(passes)
        for index, tensor in enumerate(outputs)
    }
    content = save(tensors)
    write_whole(folder / f"{len(tape):03}-{_digest(content)}.safetensors", content)
    for shorter in sorted(folder.glob("[!.]*.safetensors"))[:-1]:
        discard(shorter)


def _parsed(content: bytes) -> Tape:
    steps: dict[str, dict[str, tuple]] = {}
    for name, tensor in sorted(load(content).items(), key=lambda item: item[0]):
        step, number, _ = name.split(".")
        passes = steps.setdefault(step, {})
        passes[number] = (*passes.get(number, ()), tensor)
    return [list(passes.values()) for passes in steps.values()]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
