"""The records that stages hand to each other through the run folder."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, NonNegativeInt, ValidationError

from trajprobe.hooks.steps import View
from trajprobe.models.catalog import Sampling
from trajprobe.models.fit import Box
from trajprobe.probes.schema import Record, explain
from trajprobe.probes.task_rules import Rules
from trajprobe.probes.verdicts import Comparison, Judgement, VlmSettings, rubric_score

FORMAT = 5
SPARE = "run.spare.json"  # a copy of run.json, the one record that nothing else can make again
PERSON = "person:"  # begins the name of a rater who uses the labelling page
FINAL = 0  # stands for the step of a final video that was made elsewhere

Look = Literal["shaded", "line"]
State = Literal["right", "wrong", "several", "unreadable"]


def _folder_name(name: str) -> str:
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise ValueError(f"{name!r} cannot name a folder")
    return name


Name = Annotated[str, AfterValidator(_folder_name)]


class Sample(Record):
    """An instance and a seed."""

    task: Name
    level: str
    instance: Name
    seed: int

    @classmethod
    def of(cls, task: str, level: str, instance: str, seed: int) -> Self:
        try:
            return cls(task=task, level=level, instance=instance, seed=seed)
        except ValidationError as error:
            raise ValueError(explain(error)) from error

    @property
    def path(self) -> str:
        return f"{self.task}/{self.instance}/seed{self.seed}"


class Criteria(Record):
    """What a VLM is told besides the prompt and the rubric.

    `reference` identifies the picture of a right outcome, and `description` puts that outcome in words. The judge's
    window calls see each only if `windows_see` names it. `image_prompt` is the task as image models get it.
    """

    completeness: str | None = None
    description: str | None = None
    reference: str | None = None
    windows_see: tuple[Literal["reference", "description"], ...] = ("reference", "description")
    image_prompt: str | None = None


class InstanceRecord(Record):
    """An instance as the model saw it. `source` identifies its image and prompt.

    `rubric` is the goal and then the checklist. `box` is the image's place in the frame, if it was fitted into one.
    """

    remedy = "delete {folder} and run the command that made the run again, which generates nothing twice"

    source: str
    prompt: str
    rubric: tuple[str, ...]
    rules: Rules | None
    box: Box | None
    criteria: Criteria = Field(default_factory=Criteria)


class Branch(Record):
    """What is done to the latents that `step` leaves. A control has neither `noise` nor `plant`.

    With a `frame`, a latent one counted from 1, only that is edited, after this step and every later one but the last.
    `plant` names the videos that are planted.
    """

    step: int
    frame: int | None = None
    noise: float | None = None
    plant: str | None = None

    @property
    def control(self) -> Branch:
        """Controls differ only in the steps after which the solver starts afresh, so all frames share one."""
        return Branch(step=self.step, frame=self.frame and 1)

    @property
    def edit(self) -> str:
        return f"plant {self.plant}" if self.plant else "control" if self.noise is None else f"noise {self.noise:g}"

    @property
    def name(self) -> str:
        """Of its folder."""
        frame = f"-frame{self.frame}" * (self != self.control)
        return self.edit.replace(" ", "-") + (f"{frame}-from" if self.frame else "") + f"-step{self.step}"


class Ensemble(Record):
    """So many draws of the noise share their mean prediction after each of the first `steps`."""

    members: int
    steps: int


class Settings(Record):
    """Everything that changes a sample's videos. A run resumes only under the same settings.

    `pruned_at` is the step by whose readings the samples were chosen, among more that were begun.
    """

    model: str
    weights: str
    size: str
    sampling: Sampling
    at: list[int]
    view: View
    suite: str
    stop_after: int | None = None
    lora: str | None = None
    lora_scale: float | None = None
    layers: list[int] | Literal["all"] | None = None
    ensemble: Ensemble | None = None
    branch: Branch | None = None
    pruned_at: int | None = None

    @property
    def captured(self) -> list[int]:
        """The probed steps and, unless the denoising stops early, the last, whose video is scored."""
        return self.at if self.stop_after else sorted({*self.at, self.final})

    @property
    def final(self) -> int:
        return self.sampling.steps


class OutsideSettings(Record):
    """A run of files that were made elsewhere: final videos, still images, or the videos of denoising steps."""

    model: str
    holds: Literal["videos", "stills", "steps"]
    at: list[int]
    suite: str

    @property
    def captured(self) -> list[int]:
        return self.at

    @property
    def final(self) -> int:
        return FINAL


class Origin(Record):
    """The folder from which files were last taken in.

    `strays` are its files that fit no instance, and `kept` the run's samples that it should have and no longer does.
    """

    folder: str
    strays: list[str]
    kept: list[str]


class RunRecord(Record):
    """run.json. `samples` lists all that were asked for, finished or not.

    `rater` names the one whose results are shown, and `raters` describes every VLM that has rated the run.
    `fast_paths` lists every way in which each has run, in the order of first use. `vae` identifies the VAE's weights.
    """

    remedy = f"replace it with a copy of {SPARE} beside it, or else from a backup"

    format: int = FORMAT
    settings: Settings | OutsideSettings
    revision: str | None = None
    vae: str | None = None
    sigmas: list[float] = Field(default_factory=list)
    rater: str | None = None
    raters: dict[str, VlmSettings] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    fast_paths: dict[str, list[str]] = Field(default_factory=dict)
    origin: Origin | None = None
    samples: list[Sample]

    @property
    def vlm(self) -> VlmSettings | None:
        """The settings of the rater whose results are shown, unless that is the rules."""
        return self.raters.get(self.rater or "")


class StepRecord(Record):
    sigma: float
    expert: str | None


class SampleRecord(Record):
    """`latents` is the SHA-256 of snapshots.safetensors.

    `seconds` is the time of one denoising step, and `start` that of the rest of the call, such as encoding the image.
    """

    remedy = "delete it: no label or score depends on it"

    noise_seed: int
    steps: dict[int, StepRecord]
    device: str
    versions: dict[str, str]
    fast_paths: dict[str, str] | None = None
    latents: str | None = None
    seconds: float | None = None
    start: float | None = None


class ClipsRecord(Record):
    """The SHA-256 of each step's clip, and its file's name where that is not step_KK.mp4.

    `seconds` is the time of decoding and writing one.
    """

    remedy = "delete it, and the clips beside it are taken as they are"

    clips: dict[int, str]
    names: dict[int, Name] = Field(default_factory=dict)
    decoder: str | None = None
    seconds: float | None = None


class FoundClips(ClipsRecord):
    """Stands in for a clips.json that is lost."""


class Failure(Record):
    remedy = "delete it and run the command that made the run again"

    stage: Literal["input", "capture", "decode"]
    error: str


class Reading(Record):
    """What one rater sees in one snapshot.

    `violations` counts breaches per rubric item. `places` holds the points that make up the answer, in picture
    widths, and `fringe` those that are too faint to count for or against it. Two answers are the same if each one's
    places lie within `tolerance` of the other's places or fringe. A VLM gives none of these, and no scores, but
    the state that each of its `votes` named.
    """

    state: State
    answer: list[str] | None = None
    violations: dict[str, NonNegativeInt] = Field(default_factory=dict)
    comp: float = 0
    evidence: list[str]
    places: list[tuple[float, float]] = Field(default_factory=list)
    fringe: list[tuple[float, float]] = Field(default_factory=list)
    tolerance: float = 0
    votes: list[State] = Field(default_factory=list)

    @property
    def rub(self) -> float:
        """The mean of 1/(x+1) over the rubric. It is 0 for an unreadable clip, which shows no rule being kept."""
        return rubric_score(self.violations.values()) if self.violations else 0

    @property
    def final(self) -> float:
        return round(self.comp * self.rub, 4)

    def summary(self) -> dict[str, Any]:
        """What users are shown."""
        names = ("state", "answer", "violations", "comp", "rub", "final", "evidence")
        return {name: getattr(self, name) for name in names}


class Rating(Record):
    """One line of the readings log: one result or an error, under the key of its clips, instance and rater.

    A line with neither takes back the earlier ones under its key. `seconds` is the time that a reading took.
    """

    key: str
    rater: str
    time: AwareDatetime
    reading: Reading | None = None
    comparison: Comparison | None = None
    judgement: Judgement | None = None
    error: str | None = None
    seconds: float | None = None
