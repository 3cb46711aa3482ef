"""The tasks by name. A task's code is imported only when it is drawn or read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from trajprobe.models import plugins
from trajprobe.probes.suites.vgi_tasks import DOMAINS, NAMESAKES, SKILLS

DEFAULT_TASKS = ("maze", "pick_unique")
ALL = "all"


@dataclass(frozen=True)
class Task:
    """`generate`, `rules` and `reader` are each the thing itself, or its place as "module:name".

    Only a plugin's task has a `version`. The built-in readers share the rule rater's.
    """

    name: str
    generate: Any
    rules: Any
    reader: Any
    domain: str | None = None
    skills: Sequence[str] = ()
    version: str | None = None

    def part(self, name: Literal["generate", "rules", "reader"]) -> Any:
        if not isinstance(found := getattr(self, name), str):
            return found
        try:
            return resolve_name(found)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"cannot import {found} for the task {self.name}: {error}") from error


def _ours(name: str, rules: str, reader: str) -> Task:
    """`rules` and `reader` are places below trajprobe.probes."""
    namesake, places = NAMESAKES.get(name, name), (f"tasks.{name}:generate", rules, reader)
    generate, rules, reader = (f"trajprobe.probes.{place}" for place in places)
    return Task(name, generate, rules, reader, DOMAINS[namesake], SKILLS[namesake])


TASKS = {
    task.name: task
    for task in [
        _ours("maze", "task_rules:MazeRules", "rules.maze:MazeReader"),
        _ours("pick_unique", "task_rules:PickRules", "rules.pick:PickReader"),
        _ours("sliding_puzzle", "rules.sliding_puzzle:SlidingRules", "rules.sliding_puzzle:SlidingReader"),
        _ours("sorting", "rules.sorting:SortingRules", "rules.sorting:SortingReader"),
        _ours("clock_running", "rules.clock_running:ClockRules", "rules.clock_running:ClockReader"),
        _ours("remove_obstacle", "rules.remove_obstacle:ObstacleRules", "rules.remove_obstacle:ObstacleReader"),
    ]
}


def all_tasks() -> list[str]:
    plugins.load()
    return list(TASKS)


def known_task(name: str) -> Task | None:
    if name not in TASKS:
        plugins.load()
    return TASKS.get(name)


def find_task(name: str) -> Task:
    if task := known_task(name):
        return task
    raise ValueError(f"unknown task {name!r}; there are {', '.join(TASKS)}. {plugins.ADVICE}")
