"""Add a model, a task or a rater from outside the package. docs/extending.md has an example of each."""

import re
from collections.abc import Callable, Iterable, Sequence
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

from trajprobe.models import plugins
from trajprobe.models.catalog import MODELS, Model, Sampling, Tier
from trajprobe.probes.rater_registry import RATERS, RESERVED, OutsideRater
from trajprobe.probes.records import Look, Reading
from trajprobe.probes.rules import Reader
from trajprobe.probes.rules.footage import Clip
from trajprobe.probes.schema import Record
from trajprobe.probes.suites.instance import Instance
from trajprobe.probes.suites.vgi_tasks import DOMAINS, SKILLS
from trajprobe.probes.task_registry import ALL, TASKS, Task
from trajprobe.probes.task_rules import ABOUT
from trajprobe.probes.tasks.canvas import Canvas, Scene

__all__ = [
    "Canvas",
    "Clip",
    "Instance",
    "Look",
    "Model",
    "Reader",
    "Reading",
    "Record",
    "Sampling",
    "Scene",
    "Tier",
    "add_model",
    "add_rater",
    "add_task",
]


def add_model(model: Model, adapter: str | Callable[[], type] | None = None) -> None:
    """Offer it as `--model NAME`.

    A new family needs its `adapter`: a place such as "my_package.adapters:Mine", or a function that returns the class.
    Either waits until a pipeline is needed, since it imports torch.
    """
    _check_name("model", model.name, MODELS)
    families = dict.fromkeys(one.family for one in MODELS.values())
    if adapter and model.family in families:
        raise ValueError(f"the family {model.family!r} has an adapter already; give {model.name} a family of its own")
    if not adapter and model.family not in families:
        raise ValueError(f"{model.name} needs an adapter, or one of the families {', '.join(families)}")

    def enter(module: ModuleType) -> None:
        found: Any = resolve_name(adapter) if isinstance(adapter, str) else adapter
        found = found if isinstance(found, type) else found()
        if not (isinstance(found, type) and issubclass(found, module.Adapter)):
            raise TypeError(f"{found!r} is not a subclass of Adapter")
        module.FAMILIES[model.family] = found

    MODELS[model.name] = model
    if adapter:
        plugins.defer(f"the adapter of {model.name}", "trajprobe.models.families", enter)


def add_task(
    name: str,
    *,
    generate: Callable[[np.random.Generator, str, Canvas, Look], Scene],
    rules: type[Record],
    reader: Callable[[np.ndarray, Any], Reader],
    version: int | str,
    domain: str | None = None,
    skills: Sequence[str] = (),
) -> None:
    """Offer it as `--tasks NAME`, and to rules files. Change `version` with anything that can alter a reading."""
    _check_name("task", name, [*TASKS, ALL])
    fields = rules.model_fields if isinstance(rules, type) and issubclass(rules, Record) else {}
    if "task" not in fields or fields["task"].default != name or ABOUT in fields:
        raise ValueError(f"the rules of {name} must be a Record with `task: str = {name!r}`, and no field `{ABOUT}`")
    _check_among("domain", [domain] if domain else [], DOMAINS.values())
    _check_among("skill", skills, (skill for some in SKILLS.values() for skill in some))
    TASKS[name] = Task(name, generate, rules, reader, domain, tuple(skills), _version(version))


def add_rater(
    name: str, read: Callable[[Clip, Instance], Reading], *, version: int | str, parallel: bool = False
) -> None:
    """Offer it as `--rater NAME`. Change `version` with anything that can alter a reading.

    It reads one clip at a time in the command's process, unless it may run in `parallel` in several.
    """
    _check_name("rater", name, [*RATERS, *RESERVED])
    RATERS[name] = OutsideRater(name, _version(version), read, parallel)


def _check_name(kind: str, name: str, taken: Iterable[str]) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9_.-]{0,62}[a-z0-9])?", name):
        raise ValueError(f"a {kind}'s name is up to 64 small letters and digits, with _ . - between, not {name!r}")
    if name in map(str.lower, taken):
        raise ValueError(f"the {kind} name {name!r} is taken; choose another")


def _check_among(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    names = sorted(set(known))
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"unknown {kind} {unknown[0]!r}; VGI-Bench has {', '.join(names)}")


def _version(version: int | str) -> str:
    if not isinstance(version, int | str) or not re.fullmatch(r"[\w.-]{1,64}", str(version)):
        raise ValueError(f"a version is a whole number or a word such as 2.1b, not {version!r}")
    return str(version)
