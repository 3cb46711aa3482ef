"""From the options that choose instances to the instances."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trajprobe.probes.records import Look, Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.suites import vgi
from trajprobe.probes.suites.builtin import PAPER_SAMPLES, builtin_suite
from trajprobe.probes.suites.folder import Checklist, custom_instance, folder_entries, read_checklist, read_rules
from trajprobe.probes.suites.instance import Entry, Instance, normal_name
from trajprobe.probes.suites.oracle import with_solution
from trajprobe.probes.suites.selection import balanced, choose_names
from trajprobe.probes.suites.vgi_tasks import ORACLE, VGI
from trajprobe.probes.task_registry import ALL, DEFAULT_TASKS, all_tasks
from trajprobe.probes.task_rules import Rules
from trajprobe.probes.tasks.canvas import LEVELS, Canvas

MAX_SAMPLES = 20_000


@dataclass(frozen=True)
class Listing:
    """A suite in a folder: all its entries, and those that were asked for, in order."""

    name: str
    entries: list[Entry]
    chosen: list[Entry]


@dataclass(frozen=True)
class Unreadable:
    """An entry whose files could not be made into an instance."""

    entry: Entry
    error: str

    def sample(self, seed: int) -> Sample:
        return Sample.of(self.entry.task, self.entry.level, self.entry.name, seed)


@dataclass(frozen=True)
class SuiteChoice:
    """The options that choose instances."""

    suite: str | None = None
    image: Path | None = None
    prompt: str | None = None
    reference: Path | None = None
    rules: Path | None = None
    rubric: Path | None = None
    look: Look | None = None
    tasks: Sequence[str] = ()
    levels: Sequence[str] = ()
    limit: int | None = None
    draw_seed: int | None = None
    oracle: bool = False

    def __post_init__(self) -> None:
        if self.limit is not None and not 1 <= self.limit <= MAX_SAMPLES:
            raise ValueError(f"--limit must be from 1 to {MAX_SAMPLES}, not {self.limit}")

    def instances(self, canvas: Canvas) -> tuple[str, Sequence[Instance | Unreadable]]:
        """The suite's name in run.json, and the chosen instances."""
        if self.oracle and self.image:
            raise ValueError("--oracle does not apply to --image; write the solution into --prompt")
        name, found = self._plain(canvas)
        if not self.oracle:
            return name, found
        return name + ORACLE, [with_solution(one) if isinstance(one, Instance) else one for one in found]

    def _plain(self, canvas: Canvas) -> tuple[str, Sequence[Instance | Unreadable]]:
        if (self.image is None) != (self.prompt is None):
            raise ValueError("--image and --prompt go together")
        if self.image and self.suite:
            raise ValueError("give --suite or --image, not both")
        if self.image:
            self._refuse("--image", "look", "tasks", "levels", "draw_seed")
            if not (prompt := (self.prompt or "").strip()):
                raise ValueError("the prompt is empty")
            name = normal_name(self.image.stem)
            return "custom", [custom_instance("custom", name, self.image, prompt, *self.judged_by(), self.reference)]
        if self.suite in (None, "builtin"):
            self._refuse("the built-in suite", "rules", "rubric", "reference", "draw_seed")
            look, limit = self.look or "shaded", self.limit or PAPER_SAMPLES
            kinds = self._builtin_tasks(), choose_names("level", self.levels, LEVELS)
            return f"builtin/{look}", builtin_suite(canvas, look, limit, *kinds)
        listing = self.listing()
        return listing.name, [_load(entry) for entry in listing.chosen]

    def _builtin_tasks(self) -> Sequence[str]:
        if not self.tasks:
            return DEFAULT_TASKS
        named = [task for task in self.tasks if task.lower() != ALL]
        chosen = choose_names("task", named, all_tasks())
        return chosen if len(named) == len(self.tasks) else all_tasks()

    def listing(self) -> Listing:
        if self.suite in (None, "builtin"):
            raise ValueError(f"give --suite {VGI} or --suite DIR, with the instances that these videos were made from")
        self._refuse("a suite in a folder", "look", "reference")
        root = vgi.download() if self.suite == VGI else Path(self.suite or "")
        if not root.is_dir():
            raise ValueError(f"the suite {root} is not a folder; give {VGI} or a folder of instances")
        rules, checklist = self.judged_by()
        if entries := vgi.vgi_entries(root, rules, self.tasks):
            self._refuse("VGI-Bench, which has its own", "rubric")
            return Listing(VGI, entries, balanced(self.among(entries), self.draw_seed or 0)[: self.limit])
        self._refuse("a folder in VBVR's form, which is taken in order", "draw_seed")
        if not (entries := folder_entries(root, rules, checklist)):
            raise ValueError(
                f"{root} holds no instances: neither VGI-Bench's <task>/input_image/, "
                "nor folders <task>/<id>/ with first_frame.png and prompt.txt"
            )
        return Listing("custom", entries, self.among(entries)[: self.limit])

    def judged_by(self) -> tuple[Rules | None, Checklist]:
        return read_rules(self.rules) if self.rules else None, read_checklist(self.rubric) if self.rubric else ()

    def among(self, entries: list[Entry]) -> list[Entry]:
        """Those of the chosen tasks and levels."""
        tasks = set(choose_names("task", self.tasks, (entry.task for entry in entries)))
        entries = [entry for entry in entries if entry.task in tasks]
        levels = set(choose_names("level", self.levels, (entry.level for entry in entries)))
        return [entry for entry in entries if entry.level in levels]

    def _refuse(self, where: str, *options: str) -> None:
        for option in options:
            if getattr(self, option) not in (None, (), []):
                raise ValueError(f"--{option.replace('_', '-')} does not apply to {where}")


def _load(entry: Entry) -> Instance | Unreadable:
    try:
        return entry.load()
    except (ValueError, OSError) as error:
        return Unreadable(entry, describe(error))
