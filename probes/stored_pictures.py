"""Read an instance's pictures back from a run, for a rater."""

from pathlib import Path

import numpy as np
from PIL import Image

from trajprobe.probes.media import read_image
from trajprobe.probes.records import InstanceRecord


def stored_picture(path: Path) -> np.ndarray:
    """Pillow decodes a PNG without checking its checksums, so one flipped bit could give another picture."""
    try:
        pixels = read_image(path)
        with Image.open(path) as file:
            file.verify()
    except (OSError, SyntaxError, ValueError) as error:
        remedy = InstanceRecord.remedy.format(folder=path.parent)
        raise ValueError(f"{path} is missing or damaged; {remedy}") from error
    return pixels
