"""The adapter for a family's name, or for a pipeline that the user made."""

from typing import Any

from trajprobe.models.adapter import Adapter
from trajprobe.models.hunyuan import Hunyuan
from trajprobe.models.wan import Wan

FAMILIES: dict[str, type[Adapter]] = {"wan": Wan, "hunyuan": Hunyuan}


def adapter_for(pipe: Any) -> Adapter:
    for family in FAMILIES.values():
        if isinstance(pipe, family.pipelines):
            return family(pipe)
    known = ", ".join(pipeline.__name__ for family in FAMILIES.values() for pipeline in family.pipelines)
    raise ValueError(f"no adapter for {type(pipe).__name__}; there are adapters for {known}")
