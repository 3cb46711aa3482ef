"""Keep each instance in the run as the model sees it, so that the run can be rated anywhere."""

import shutil
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from trajprobe.models.fit import Fit
from trajprobe.probes.files import whole, write_whole
from trajprobe.probes.media import write_image, write_video
from trajprobe.probes.plan import Plan, check_source
from trajprobe.probes.planting import fitted_video
from trajprobe.probes.records import Sample
from trajprobe.probes.rules import check_rules
from trajprobe.probes.store import RunFolder
from trajprobe.probes.stored_pictures import stored_picture
from trajprobe.probes.suites.instance import ImageFile, Instance


def check_instance(instance: Instance) -> None:
    """Read a user's pictures and ground truth, and try the rules, so that faults show before the model is loaded."""
    first_frame = instance.first_frame()
    if instance.final_frame:
        instance.final_frame()
    if instance.reference:
        deque(instance.reference(), maxlen=0)
    if instance.rules:
        try:
            check_rules(first_frame, instance.rules)
        except ValueError as error:
            raise ValueError(f"the rules do not fit {instance.task}/{instance.name}: {error}") from error


def keep_instance(run: RunFolder, sample: Sample, instance: Instance, plan: Plan | None) -> None:
    """Add the instance, or bring it up to date. Of a kept one only what it is judged by may change."""
    if not (stored := run.instance_record(sample)):
        return add_instance(run, sample, instance, plan)
    if instance.final_frame is None:
        run.reference(sample).unlink(missing_ok=True)
    elif instance.criteria.reference != stored.criteria.reference:
        with whole(run.reference(sample)) as picture:
            _write(picture, instance.final_frame, _fit(instance.first_frame(), plan) if plan else None)
    record = instance.record(stored.box).model_copy(update={"rules": instance.rules or stored.rules})
    if record != stored:
        write_whole(run.instance(sample) / "instance.json", record.to_bytes())


def add_instance(run: RunFolder, sample: Sample, instance: Instance, plan: Plan | None) -> None:
    """Unless they are there, write the first frame and ground truth, fitted to the plan's model if there is one."""
    if not run.instance(sample).exists() and plan and plan.base:
        _take_over(run, sample, instance, plan, RunFolder(plan.base))
    elif not run.instance(sample).exists():
        first_frame = cache(instance.first_frame) if plan else instance.first_frame  # fitting needs it twice
        fit = _fit(first_frame(), plan) if plan else None
        with whole(run.instance(sample), folder=True) as partial:
            (partial / "instance.json").write_bytes(instance.record(fit.box if fit else None).to_bytes())
            _write(partial / run.first_frame(sample).name, first_frame, fit)
            if instance.final_frame:
                _write(partial / run.reference(sample).name, instance.final_frame, fit)
            if instance.reference and plan and fit:
                write_video(partial / "ground_truth.mp4", map(fit, instance.reference()), plan.model.fps)
    if stored := run.instance_record(sample):  # another command's, if that came first
        check_source(run, sample, stored, instance)


def _take_over(run: RunFolder, sample: Sample, instance: Instance, plan: Plan, base: RunFolder) -> None:
    """The base run's very pictures, and the video that is to be planted, as the model will get it."""
    first_frame, stored = stored_picture(base.first_frame(sample)), base.instance_record(sample)
    assert stored and stored.box
    with whole(run.instance(sample), folder=True) as partial:
        (partial / "instance.json").write_bytes(instance.record(stored.box).to_bytes())
        for picture in filter(Path.exists, [base.first_frame(sample), base.reference(sample)]):
            shutil.copyfile(picture, partial / picture.name)
        if (branch := plan.settings.branch) and branch.plant and instance.mistake:
            frames = fitted_video(instance.mistake, first_frame, stored.box, plan.settings.sampling.frames)
            write_video(partial / run.planted(sample).name, frames, plan.model.fps)


def _fit(image: np.ndarray, plan: Plan) -> Fit:
    return Fit.of(image, plan.model.frame_size(plan.settings.size, (image.shape[1], image.shape[0])))


def _write(path: Path, picture: Callable[[], np.ndarray], fit: Fit | None) -> None:
    if fit is None and isinstance(picture, ImageFile) and picture.path.suffix.lower() == path.suffix:
        shutil.copyfile(picture.path, path)
    else:
        write_image(path, fit(picture()) if fit else picture())
