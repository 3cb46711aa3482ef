"""Read an instance's pictures back from a run, for a rater."""

from pathlib import Path

import numpy as np

from trajprobe.probes.media import read_image
from trajprobe.probes.records import InstanceRecord


def stored_picture(path: Path) -> np.ndarray:
    try:
        return read_image(path)
    except ValueError as error:
        remedy = InstanceRecord.remedy.format(folder=path.parent)
        raise ValueError(f"{path} is missing or damaged; {remedy}") from error
