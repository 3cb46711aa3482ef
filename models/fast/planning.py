"""Turn what was asked for into the fast paths that this machine will run."""

import torch

from trajprobe.models.fast.choice import Speed
from trajprobe.models.fast.support import unknown_diffusers


def plan_speed(asked: Speed, device: str, dtype: str, small: bool, earlier: str | None) -> tuple[Speed, str]:
    """The choice, and a line that tells of it. `earlier` is the attention back end that the run has used so far."""
    if asked.stock:
        return asked, "stock Diffusers"
    if why := unknown_diffusers():
        return Speed(stock=True), f"stock Diffusers, as {why}"
    from trajprobe.models.fast import attention

    where, large = (torch.device(device), getattr(torch, dtype)), device != "cpu" and not small
    if asked.attention:
        attention.trial(asked.attention, *where)
    name = asked.attention or (attention.fastest(*where, earlier) if large else "native")
    speed = Speed(attention=name, compile=large if asked.compile is None else asked.compile)
    return speed, f"fast paths, {name} attention, {'compiled' if speed.compile else 'not compiled'}"
