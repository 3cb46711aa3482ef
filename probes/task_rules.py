"""What the rule rater is told about an instance."""

from typing import Annotated, Any, Literal, Protocol

from PIL import ImageColor
from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError

from trajprobe.probes.schema import Record, explain
from trajprobe.probes.task_registry import find_task, known_task

Colour = tuple[int, int, int]
ABOUT = "plugin"  # the field of stored rules that describes their plugin


def _colour(value: Any) -> Any:
    """Accept a CSS colour, a bare hex code or "r,g,b" as well as three numbers."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    for spelling in (text, f"#{text}", f"rgb({text})"):
        try:
            return ImageColor.getcolor(spelling, "RGB")
        except ValueError:
            continue
    raise ValueError(f"{value!r} is not a colour; write it as #ff0000, 255,0,0 or red")


Byte = Annotated[int, Field(ge=0, le=255)]
Fraction = Annotated[float, Field(ge=0, le=1)]
TypedColour = Annotated[tuple[Byte, Byte, Byte], BeforeValidator(_colour)]


class MazeRules(Record):
    """The colours by which a maze is read."""

    task: Literal["maze"] = "maze"
    agent: TypedColour
    goal: TypedColour
    floor: TypedColour


class PickRules(Record):
    """`target` is a point on the right object, as fractions of the picture's width and height."""

    task: Literal["pick_unique"] = "pick_unique"
    target: tuple[Fraction, Fraction]
    mark: TypedColour = (255, 0, 0)


class AnyRules(Protocol):
    """A task's own Record of rules."""

    @property
    def task(self) -> str: ...

    def model_dump(self, *, mode: str = ...) -> dict[str, Any]: ...


class OtherRules(Record):
    """Any other task's rules as plain data, so that a run opens without that task's code."""

    model_config = ConfigDict(extra="allow")

    task: str

    @property
    def about(self) -> dict[str, Any]:
        """Of a plugin's task: its version, which so enters the keys of its readings, and its domain and skills."""
        return (self.model_extra or {}).get(ABOUT, {})


def _kind(rules: Any) -> str:
    task = rules.get("task") if isinstance(rules, dict) else getattr(rules, "task", None)
    return task if task in ("maze", "pick_unique") else "other"


def _as_stored(rules: Any) -> Any:
    return rules if isinstance(rules, OtherRules) or not hasattr(rules, "task") else stored_rules(rules)


# As a run keeps them.
Rules = Annotated[
    Annotated[MazeRules, Tag("maze")] | Annotated[PickRules, Tag("pick_unique")] | Annotated[OtherRules, Tag("other")],
    Discriminator(_kind),
    BeforeValidator(_as_stored),
]


def stored_rules(rules: AnyRules | None) -> Rules | None:
    """With what their plugin says of itself today, if it is loaded."""
    if rules is None or isinstance(rules, MazeRules | PickRules):
        return rules
    fields = rules.model_dump(mode="json")
    if (task := known_task(rules.task)) and task.version:
        fields[ABOUT] = {"version": task.version, "domain": task.domain, "skills": list(task.skills)}
    return OtherRules(**fields)


def own_rules(rules: AnyRules) -> AnyRules:
    """In their task's own class."""
    return parse_rules(rules.model_dump()) if isinstance(rules, OtherRules) else rules


def parse_rules(fields: object) -> AnyRules:
    if not isinstance(fields, dict) or not isinstance(task := fields.get("task"), str):
        raise ValueError('rules are an object that names its task, such as {"task": "maze", ...}')
    try:
        return find_task(task).part("rules").model_validate({key: fields[key] for key in fields if key != ABOUT})
    except ValidationError as error:
        raise ValueError(f"{task}{'.' if error.errors()[0]['loc'] else ': '}{explain(error)}") from error
