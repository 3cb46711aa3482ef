"""Keep each instance in the run as the model sees it, so that the run can be rated anywhere."""

from collections import deque

from trajprobe.models.fit import Fit
from trajprobe.probes.media import write_image, write_video
from trajprobe.probes.plan import Plan
from trajprobe.probes.records import InstanceRecord, Sample
from trajprobe.probes.rules import check_rules
from trajprobe.probes.store import RunFolder, whole, write_whole
from trajprobe.probes.suites import Instance


def check_instance(instance: Instance) -> None:
    """Read a user's ground truth to its end and try the rules, so that faults show before the model is loaded."""
    if instance.final_frame:
        instance.final_frame()
    if instance.reference:
        deque(instance.reference(), maxlen=0)
    if instance.rules:
        try:
            check_rules(instance.first_frame(), instance.rules)
        except ValueError as error:
            raise ValueError(f"the rules do not fit {instance.task}/{instance.name}: {error}") from error


def keep_instance(run: RunFolder, plan: Plan, sample: Sample) -> None:
    """Write the fitted first frame and ground truth. Of a kept instance only the rules may change."""
    instance, folder = plan.samples[sample], run.instance(sample)
    if stored := run.instance_record(sample):
        if instance.rules and instance.rules != stored.rules:
            write_whole(folder / "instance.json", stored.model_copy(update={"rules": instance.rules}).to_bytes())
        return
    image = instance.first_frame()
    fit = Fit.of(image, plan.model.frame_size(plan.settings.size, (image.shape[1], image.shape[0])))
    record = InstanceRecord(
        source=instance.source, prompt=instance.prompt, rubric=instance.rubric, rules=instance.rules, box=fit.box
    )
    with whole(folder, folder=True) as partial:
        (partial / "instance.json").write_bytes(record.to_bytes())
        write_image(partial / "first_frame.png", fit(image))
        if instance.final_frame:
            write_image(partial / "final_frame.png", fit(instance.final_frame()))
        if instance.reference:
            write_video(partial / "ground_truth.mp4", map(fit, instance.reference()), plan.model.fps)
