"""From a folder of weights to a Generator. The model libraries are imported only when that is asked for."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from trajprobe.models.catalog import Model, Sampling
from trajprobe.models.fast.choice import Speed

if TYPE_CHECKING:
    from trajprobe.models.adapter import Adapter
    from trajprobe.models.generator import Generator
    from trajprobe.models.resources import Placement


def import_quietly() -> None:
    """Import the pipelines. That takes seconds, and less with the garbage collector paused."""
    import diffusers
    import transformers

    # Importing the pipelines remarks on torchvision, which is not used. Warnings about weights must still show.
    transformers.logging.set_verbosity_error()
    import trajprobe.models.families  # noqa: F401

    transformers.logging.set_verbosity_warning()
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()


def load_generator(
    model: Model,
    folder: Path,
    sampling: Sampling,
    placement: Placement,
    speed: Speed,
    prompts: Iterable[str],
    say: Callable[[str], None],
    prepare: Callable[[Adapter], None] | None = None,
) -> Generator:
    """`prepare` may change the loaded pipeline, before it gets its fast paths and its place."""
    import_quietly()
    from trajprobe.models.families import load_family
    from trajprobe.models.generator import Generator

    try:
        adapter = load_family(model.family, folder, sampling, placement.device)
        if prepare:
            prepare(adapter)
        return Generator(adapter, model, sampling, placement, speed, prompts, say)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"cannot load {model.name} from {folder}: {type(error).__name__}: {cause}") from error
