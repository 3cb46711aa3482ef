"""Whose pair a row is: its model, task, instance and seed, and what else it says of the instance."""

from collections import defaultdict

from trajprobe.analysis.sheets import spelling
from trajprobe.analysis.sheets.findings import Findings

TRAITS = ("level", "domain", "skills")
COLUMNS = ("model", "task", "instance", "seed", *TRAITS)

Who = tuple[str, str, str, int]


class Samples:
    """A name keeps the spelling that it first had. An instance's traits need stand on only one of its rows."""

    def __init__(self, columns: list[str], model: str, findings: Findings) -> None:
        self._columns, self._model, self._findings = columns, model, findings
        self._traits: dict[str, dict[tuple[str, str], tuple[list[str], int]]] = defaultdict(dict)
        self._first: dict[tuple[str, str, str], str] = {}
        self._names: dict[tuple[str, str, str], str] = {}
        self._instances: dict[tuple[str, str], None] = {}

    def who(self, line: int, cells: tuple[str, ...]) -> Who:
        row = dict(zip(self._columns, cells, strict=True))
        model = self._name("model", row["model"]) if "model" in row else self._model
        task = self._name("task", row["task"]) if "task" in row else ""
        instance = task, self._name("instance", row["instance"], task)
        seed = spelling.whole(row["seed"], "seed") if "seed" in row else 0
        self._instances[instance] = None
        for trait in TRAITS:
            if row.get(trait, "").strip():
                self._describe(instance, trait, row[trait], line)
        return model, *instance, seed

    def trait(self, trait: str) -> dict[tuple[str, str], list[str]]:
        """By instance. Those without it are noted."""
        known = self._traits[trait]
        for instance in self._instances if trait in self._columns else ():
            if instance not in known:
                self._findings.note(trait, "/".join(filter(None, instance)))
        return {instance: values for instance, (values, _) in known.items()}

    def _describe(self, instance: tuple[str, str], trait: str, cell: str, line: int) -> None:
        parts = spelling.skills(cell) if trait == "skills" else [cell]
        values = list(dict.fromkeys(self._name(trait, part) for part in parts))
        earlier, where = self._traits[trait].setdefault(instance, (values, line))
        if set(earlier) != set(values):
            raise ValueError(
                f"{spelling.shown(instance[1])} has the {trait} {spelling.shown(cell)}, but "
                f'"{", ".join(earlier)}" on line {where}; if these are two instances, give them two names'
            )

    def _name(self, column: str, cell: str, task: str = "") -> str:
        if (column, task, cell) not in self._names:
            name = spelling.name(cell, column)
            first = self._first.setdefault((column, task, spelling.name_key(name)), name)
            if first != name:
                self._findings.note("respelled", f"{spelling.shown(name)} as {spelling.shown(first)}")
            self._names[column, task, cell] = first
        return self._names[column, task, cell]
