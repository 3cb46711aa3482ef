"""The adapter for a family's name, or for a pipeline that the user made."""

from typing import Any

from trajprobe.models import plugins
from trajprobe.models.adapter import Adapter
from trajprobe.models.hunyuan import Hunyuan
from trajprobe.models.ltx import Ltx
from trajprobe.models.minimax import MiniMax
from trajprobe.models.wan import Wan

FAMILIES: dict[str, type[Adapter]] = {"wan": Wan, "hunyuan": Hunyuan, "ltx": Ltx, "minimax-h3": MiniMax}


def find_family(name: str) -> type[Adapter]:
    if name not in FAMILIES:
        plugins.load()
    if name not in FAMILIES:
        raise ValueError(f"no adapter for the family {name!r}; there are adapters for {', '.join(FAMILIES)}")
    return FAMILIES[name]


def adapter_for(pipe: Any) -> Adapter:
    """Of several that take it, the one for the nearest class."""
    if not any(type(pipe) in family.pipelines for family in FAMILIES.values()):
        plugins.load()
    for kind in type(pipe).__mro__:
        for family in FAMILIES.values():
            if kind in family.pipelines:
                return family(pipe)
    known = ", ".join(pipeline.__name__ for family in FAMILIES.values() for pipeline in family.pipelines)
    raise ValueError(f"no adapter for {type(pipe).__name__}; there are adapters for {known}")
