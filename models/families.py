"""The adapter for a family's name, or for a pipeline that the user made."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from trajprobe.models import plugins
from trajprobe.models.adapter import Adapter
from trajprobe.models.catalog import Sampling
from trajprobe.models.hunyuan import Hunyuan
from trajprobe.models.ltx import Ltx
from trajprobe.models.minimax import MiniMax
from trajprobe.models.wan import Wan

FAMILIES: dict[str, type[Adapter]] = {"wan": Wan, "hunyuan": Hunyuan, "ltx": Ltx, "minimax-h3": MiniMax}
_LOADED_BY: WeakKeyDictionary[Any, type[Adapter]] = WeakKeyDictionary()


def find_family(name: str) -> type[Adapter]:
    if name not in FAMILIES:
        plugins.load()
    if name not in FAMILIES:
        raise ValueError(f"no adapter for the family {name!r}; there are adapters for {', '.join(FAMILIES)}")
    return FAMILIES[name]


def load_family(name: str, folder: Path, sampling: Sampling, device: str) -> Adapter:
    adapter = find_family(name).load(folder, sampling, device)
    _LOADED_BY[adapter.pipe] = type(adapter)
    return adapter


def adapter_for(pipe: Any) -> Adapter:
    """Of several that take it, the one that loaded it, or else the one for the nearest class."""
    if pipe in _LOADED_BY:
        return _LOADED_BY[pipe](pipe)
    if not any(type(pipe) in family.pipelines for family in FAMILIES.values()):
        plugins.load()
    for kind in type(pipe).__mro__:
        for family in FAMILIES.values():
            if kind in family.pipelines:
                return family(pipe)
    known = ", ".join(pipeline.__name__ for family in FAMILIES.values() for pipeline in family.pipelines)
    raise ValueError(f"no adapter for {type(pipe).__name__}; there are adapters for {known}")
