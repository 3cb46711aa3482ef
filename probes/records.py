"""The records that stages hand to each other through the run folder."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from PIL import ImageColor
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from trajprobe.hooks.steps import View
from trajprobe.models.catalog import Sampling
from trajprobe.models.fit import Box

FORMAT = 1

Colour = tuple[int, int, int]
Look = Literal["shaded", "line"]
State = Literal["right", "wrong", "several", "unreadable"]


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


def _folder_name(name: str) -> str:
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise ValueError(f"{name!r} cannot name a folder")
    return name


Byte = Annotated[int, Field(ge=0, le=255)]
Fraction = Annotated[float, Field(ge=0, le=1)]
TypedColour = Annotated[tuple[Byte, Byte, Byte], BeforeValidator(_colour)]
Name = Annotated[str, AfterValidator(_folder_name)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise ValueError(f"{path} is damaged: {explain(error)}") from error

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


def explain(error: ValidationError) -> str:
    """The first problem, on one line."""
    problem = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))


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


class Sample(Record):
    """An instance and a seed."""

    task: Name
    level: str
    instance: Name
    seed: int

    @property
    def path(self) -> str:
        return f"{self.task}/{self.instance}/seed{self.seed}"


class InstanceRecord(Record):
    """An instance as the model saw it. `source` identifies its image and prompt; `box` is the image in the frame."""

    source: str
    prompt: str
    rubric: tuple[str, ...]
    rules: Rules | None
    box: Box


class Settings(Record):
    """Everything that changes a sample's videos. A run resumes only under the same settings."""

    model: str
    weights: str
    size: str
    sampling: Sampling
    at: list[int]
    view: View
    suite: str

    @property
    def captured(self) -> list[int]:
        """The probed steps and the last, whose video is scored."""
        return sorted({*self.at, self.sampling.steps})


class RunRecord(Record):
    """run.json. `samples` lists all that were asked for, finished or not."""

    format: int = FORMAT
    settings: Settings
    revision: str | None = None
    sigmas: list[float] = Field(default_factory=list)
    rater: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    samples: list[Sample]


class StepRecord(Record):
    sigma: float
    expert: str | None


class SampleRecord(Record):
    noise_seed: int
    steps: dict[int, StepRecord]
    device: str
    versions: dict[str, str]


class ClipsRecord(Record):
    """The SHA-256 of each step's clip."""

    clips: dict[int, str]


class Failure(Record):
    stage: Literal["capture", "decode"]
    error: str


class Reading(Record):
    """What one rater sees in one snapshot.

    `violations` counts breaches per rubric item. `places` holds the points that make up the answer, in picture
    widths, and `fringe` those that are too faint to count for or against it. Two answers are the same if each one's
    places lie within `tolerance` of the other's places or fringe.
    """

    state: State
    answer: list[str] | None = None
    violations: dict[str, int] = Field(default_factory=dict)
    comp: float = 0
    evidence: list[str]
    places: list[tuple[float, float]] = Field(default_factory=list)
    fringe: list[tuple[float, float]] = Field(default_factory=list)
    tolerance: float = 0

    @property
    def rub(self) -> float:
        """The mean of 1/(x+1) over the rubric. It is 0 for an unreadable clip, which shows no rule being kept."""
        scores = [1 / (count + 1) for count in self.violations.values()]
        return round(sum(scores) / len(scores), 4) if scores else 0

    @property
    def final(self) -> float:
        return round(self.comp * self.rub, 4)

    def summary(self) -> dict[str, Any]:
        """What users are shown."""
        names = ("state", "answer", "violations", "comp", "rub", "final", "evidence")
        return {name: getattr(self, name) for name in names}


class Rating(Record):
    """One line of the readings log: a reading or an error, under the key of its clip, instance and rater."""

    key: str
    rater: str
    time: datetime
    reading: Reading | None = None
    error: str | None = None
