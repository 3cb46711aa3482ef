"""A question as the browser gets it.

Clips are sent as the pictures of their frames. So any format plays and steps exactly, and nothing of a file's
name or metadata, where tools note their model, reaches the page.
"""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from trajprobe.analysis.labelling.questions import Question
from trajprobe.probes.media import IMAGE_SUFFIXES, read_image, read_timed, shrunk_size
from trajprobe.probes.store import StoredClip
from trajprobe.probes.vlm.questions import Brief

_SIDE = 1024
_SMALL = 400  # pictures up to this side are shown much enlarged, and any JPEG artefact with them


def content(question: Question) -> dict[str, Any]:
    """Raises ValueError if a file is missing or damaged."""
    job, criteria = question.job, question.job.instance.criteria
    brief, still = Brief(job.sample, job.instance, b"", None), _is_still(question.clips[0])
    prompt = (still and criteria.image_prompt) or job.instance.prompt
    return {
        "prompt": prompt,
        "goal": None if still or brief.goal == prompt else brief.goal,
        "checklist": () if still else brief.checklist,
        "description": criteria.description,
        "input": _picture(job.first_frame()),
        "reference": _picture(job.reference()) if job.reference else None,
        "films": [_film(clip) for clip in question.clips],
    }


def _is_still(clip: StoredClip) -> bool:
    return clip.path.suffix.lower() in IMAGE_SUFFIXES


def _film(clip: StoredClip) -> dict[str, Any]:
    """`seconds` is the time from the first frame to the last."""
    if _is_still(clip):
        return {"frames": [_picture(read_image(clip.checked()))], "seconds": 0}
    timed = [(frame.time, _picture(frame.rgb(_SIDE))) for frame in read_timed(clip.checked())]
    return {"frames": [picture for _, picture in timed], "seconds": max(time for time, _ in timed)}


def _picture(pixels: np.ndarray) -> str:
    """Colour is kept at full resolution, since a state can rest on a thin, faint line."""
    image = Image.fromarray(pixels)
    image = image.resize(shrunk_size(*image.size, _SIDE), Image.Resampling.LANCZOS)
    image.save(file := io.BytesIO(), "JPEG", quality=95 if max(image.size) <= _SMALL else 88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
