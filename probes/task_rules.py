"""What the rule rater is told about an instance."""

from typing import Annotated, Any, Literal

from PIL import ImageColor
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from trajprobe.probes.schema import Record, explain

Colour = tuple[int, int, int]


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


Rules = Annotated[MazeRules | PickRules, Field(discriminator="task")]


def parse_rules(fields: object) -> Rules:
    try:
        return TypeAdapter(Rules).validate_python(fields)
    except ValidationError as error:
        raise ValueError(explain(error)) from error
