"""Where and how one worker runs the model on this machine."""

from dataclasses import dataclass

from trajprobe.models import resources
from trajprobe.models.fast.choice import OFF, Speed
from trajprobe.models.fast.planning import plan_speed
from trajprobe.probes.share import Share


@dataclass(frozen=True)
class Machine:
    placement: resources.Placement
    speed: Speed
    summary: dict[str, str]


def fit_machine(share: Share, attention: str | None = None) -> Machine:
    """It keeps to the given attention back end, or else to the last of the run or its base, if that works here."""
    run, plan, setup, sampling = share.run, share.plan, share.setup, share.plan.settings.sampling
    device = resources.choose_device(plan.model, plan.small, setup.device)
    placement = resources.place(
        plan.model,
        plan.small,
        device,
        sampling.dtype,
        plan.model.area(plan.settings.size),
        sampling.frames,
        setup.offload,
    )
    begun = [one for one in (plan.origin(run), run) if one.has_samples()]
    used = [name for one in begun for name in one.record().fast_paths.get("attention", [])]
    earlier = attention or next((name for name in reversed(used) if name != OFF), None)
    speed, paths = plan_speed(setup.speed, placement.device, sampling.dtype, plan.small, earlier)
    return Machine(placement, speed, {"Device": f"{placement.description}, {sampling.dtype}", "Speed": paths})
