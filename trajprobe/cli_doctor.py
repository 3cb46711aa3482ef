"""The command that says what this machine can run, and proves the toolkit on a model's real weights."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from trajprobe.models.catalog import MODELS
from trajprobe.models.fast.choice import ATTENTION, Speed
from trajprobe.options import AsJson
lazy from trajprobe.probes.checkup import checkup
lazy from trajprobe.probes.survey import survey


def doctor(
    model: Annotated[str | None, Option(help=f"Check one short sample of {', '.join(MODELS)}.")] = None,
    weights: Annotated[Path | None, Option(help="A Diffusers folder to load instead of the hub's.")] = None,
    lora: Annotated[list[str] | None, Option(help="A LoRA to merge first, as in a study.")] = None,
    size: Annotated[str | None, Option(help="480p, 720p or WIDTHxHEIGHT. Default: the model's smallest.")] = None,
    frames: Annotated[int | None, Option(help="Default: 17, or the fewest that the model takes; wan-mini 9.")] = None,
    steps: Annotated[int | None, Option(min=2, help="Denoising steps. Default: 4.")] = None,
    dtype: Annotated[Literal["bfloat16", "float32"] | None, Option(help="Default: bfloat16; wan-mini float32.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA when present.")] = None,
    offload: Annotated[Literal["none", "model", "group"] | None, Option(help="Default: a study's.")] = None,
    attention: Annotated[str, Option(help=f"auto, {', '.join(ATTENTION)}. auto is the fastest correct one.")] = "auto",
    compile: Annotated[bool | None, Option(help="torch.compile. Default: for a large model on a GPU.")] = None,
    stock: Annotated[bool, Option("--stock", help="Check tracing alone, with every fast path off.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what this machine has and which models fit. With --model, check a real sample against stock Diffusers."""
    speed = Speed.asked(stock=stock, attention=attention, compile=compile)
    if model is None:
        if (
            lora
            or speed != Speed()
            or any(one is not None for one in (weights, size, frames, steps, dtype, device, offload))
        ):
            raise ValueError("every option of doctor but --json needs --model")
        machine = survey()
        print(json.dumps(machine.summary()) if as_json else "\n".join(machine.lines()))
        raise Exit(0 if machine.sound else 1)

    def say(line: str) -> None:
        print(line, file=sys.stderr if as_json else sys.stdout, flush=True)

    found = checkup(model, weights, size, frames, steps, dtype, device, offload, speed, lora or [], say)
    if as_json:
        print(json.dumps(found.summary()))
    raise Exit(0 if found.passed else 1)
