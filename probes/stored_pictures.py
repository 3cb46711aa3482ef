"""Read an instance and its pictures back from a run."""

from functools import partial
from pathlib import Path

import numpy as np

from trajprobe.models.fit import Box, crop
from trajprobe.probes.media import read_image
from trajprobe.probes.records import InstanceRecord, Sample
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.instance import Instance


def stored_picture(path: Path, box: Box | None = None) -> np.ndarray:
    try:
        picture = read_image(path)
    except ValueError as error:
        remedy = InstanceRecord.remedy.format(folder=path.parent)
        raise ValueError(f"{path} is missing or damaged; {remedy}") from error
    return crop(picture, box) if box else picture


def stored_instance(run: RunFolder, sample: Sample, record: InstanceRecord) -> Instance:
    """Its pictures come without the bars that fitted them to the model."""
    first_frame, reference = run.first_frame(sample).absolute(), run.reference(sample).absolute()
    return Instance(
        task=sample.task,
        level=sample.level,
        name=sample.instance,
        source=record.source,
        prompt=record.prompt,
        rubric=record.rubric,
        rules=record.rules,
        first_frame=partial(stored_picture, first_frame, record.box),
        final_frame=partial(stored_picture, reference, record.box) if reference.exists() else None,
        criteria=record.criteria,
    )
