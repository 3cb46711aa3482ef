"""The replies that a VLM is asked for. The judge's field names are VGI-Bench's.

Harmless liberties, such as a number in quotes, are accepted. A reply that leaves anything to be guessed is not.
"""

import json
import re
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from trajprobe.probes.records import State


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return int(value) if isinstance(value, float) and 0 <= value < 1e9 else value


def _frame(value: Any) -> int | str:
    text = str(value).strip()
    return int(match[1]) if (match := re.fullmatch(r"(?:global_frame\W*)?(\d{1,9})(?:\.0)?", text)) else text


def _frames(value: Any) -> list[int | str]:
    return [_frame(one) for one in ([] if value is None else value if isinstance(value, list) else [value])]


def _text(value: Any) -> str:
    """Lone surrogates, which JSON can spell, could not be stored."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return text.strip().encode(errors="replace").decode()


# The lengths only steer a model that is held to the schema. A longer reply is not refused.
Text = Annotated[str, BeforeValidator(_text), Field(json_schema_extra={"maxLength": 600})]
Frames = Annotated[
    list[int | str], BeforeValidator(_frames), Field(json_schema_extra={"items": {"type": "integer"}, "maxItems": 99})
]


def _closed(schema: dict[str, Any]) -> None:
    schema.update(additionalProperties=False, required=list(schema["properties"]))


class Reply(BaseModel):
    model_config = ConfigDict(json_schema_extra=_closed)


class TierReply(Reply):
    reasoning: Text = ""
    tier: Annotated[int, Field(ge=0, le=2), BeforeValidator(lambda value: "" if isinstance(value, bool) else value)]


class Evaluation(Reply):
    frame_indices: Frames = Field(default_factory=list)
    comment: Text


class WindowReply(Reply):
    evaluations: list[Evaluation] = Field(min_length=1, json_schema_extra={"maxItems": 10})
    frames_to_inspect_closely: Frames = Field(default_factory=list)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not any(one.comment for one in self.evaluations):
            raise ValueError("every comment is empty")
        return self


class Count(Reply):
    index: Annotated[int, BeforeValidator(_count)]
    evidence: Text = ""
    n_violations: Annotated[
        int, Field(ge=0, le=9999, validation_alias=AliasChoices("n_violations", "violations")), BeforeValidator(_count)
    ]


class CountReply(Reply):
    checklist: list[Count]
    overall_reasoning: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _bare_list(cls, value: Any) -> Any:
        return {"checklist": value} if isinstance(value, list) else value


class SuccessReply(Reply):
    reasoning: Text = ""
    success: bool


class StateReply(Reply):
    reasoning: Text = ""
    answer: Text = ""
    state: Annotated[State, BeforeValidator(lambda value: str(value).strip().lower())]


class SameReply(Reply):
    reasoning: Text = ""
    same_answer: bool


def find_json(text: str) -> Any:
    """The whole text as JSON, or else its widest {...} or [...] span. Thoughts before the reply are left out."""
    text = text.rpartition("</think>")[2]
    if "<think>" not in text:
        spans = sorted((text.find(start), text.rfind(end) + 1) for start, end in ("{}", "[]") if start in text)
        for start, end in [(0, len(text)), *spans]:
            with suppress(json.JSONDecodeError, RecursionError):
                return json.loads(text[start:end], strict=False, object_pairs_hook=_one_value_each)
    raise ValueError("it is not JSON" if text.strip() else "it is empty")


def _one_value_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if any(fields[name] != value for name, value in pairs if value == value):
        raise ValueError("it gives two values for one field")
    return fields
