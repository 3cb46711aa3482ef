"""Choose an attention back end by trying it: installed is not the same as working, or as right."""

import time
import warnings
from contextlib import suppress

import torch
from diffusers import attention_backend
from diffusers.models.attention_dispatch import dispatch_attention_fn

from trajprobe.models.errors import first_line
from trajprobe.models.fast.choice import ATTENTION

_HEADS, _WIDTH = 16, 128
_TOKENS = {"cuda": 20_011, "cpu": 301}  # a video's worth on a GPU, and no multiple of a kernel's block
_CHECKED = 64  # the last queries, against float64
_MOST_ERROR = {torch.bfloat16: 0.01, torch.float32: 0.001}  # relative; bfloat16's own rounding is 0.002
_CLEAR_GAIN = 0.95  # a near tie goes to the earlier back end, so that the choice is the same from run to run


class Unusable(ValueError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"--attention {name} {reason}")
        self.reason = reason


def trial(name: str, device: torch.device, dtype: torch.dtype) -> float:
    """A back end's seconds for one call. Raises Unusable if it does not run here or its answer is wrong."""
    noise = torch.Generator(device).manual_seed(0)
    inputs = torch.randn(3, 1, _TOKENS[device.type], _HEADS, _WIDTH, generator=noise, device=device, dtype=dtype)
    times = []
    try:
        with warnings.catch_warnings(action="ignore"), attention_backend(ATTENTION[name]):
            for _ in range(4):
                began = time.perf_counter()
                answer = dispatch_attention_fn(*inputs)[0, -_CHECKED:].cpu()  # the copy waits for the device
                times.append(time.perf_counter() - began)
    except Exception as error:  # each library has exceptions of its own
        raise Unusable(name, f"does not run on {device}: {first_line(error)}") from error
    query, key, value = inputs[:, 0].double().transpose(1, 2)
    expected = (((query[:, -_CHECKED:] @ key.mT) * _WIDTH**-0.5).softmax(-1) @ value).transpose(0, 1).cpu()
    if not (off := (answer - expected).norm() / expected.norm()) <= _MOST_ERROR[dtype]:
        raise Unusable(name, f"gives wrong answers on {device}: they are off by {off:.1%}")
    return min(times)


def fastest(device: torch.device, dtype: torch.dtype, earlier: str | None) -> str:
    """Of those that pass their trial. A run keeps its `earlier` one while that does."""
    times = {}
    for name in ATTENTION:
        with suppress(Unusable):
            times[name] = trial(name, device, dtype)
    if earlier in times:
        return earlier
    return next((name for name in times if times[name] * _CLEAR_GAIN <= min(times.values())), "native")
