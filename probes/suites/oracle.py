"""Instances whose prompt gives the solution away, to the video model alone."""

from dataclasses import replace

from trajprobe.probes.records import InstanceRecord
from trajprobe.probes.suites.instance import Instance, source_of
from trajprobe.probes.suites.vgi_tasks import ORACLE


def with_solution(instance: Instance) -> Instance:
    """The source ends with the length of the plain prompt, by which `unaided` gets that back."""
    if not instance.solution:
        raise ValueError(
            f"--oracle needs each instance's solution, and {instance.task}/{instance.name} has none. It comes from "
            "a solution.txt in the instance's folder, VGI-Bench's ground-truth description, or a scene's `solution`"
        )
    prompt = f"{instance.prompt} {instance.solution}"
    source = f"{source_of(instance.source.encode(), prompt)}{ORACLE}{len(instance.prompt)}"
    return replace(instance, prompt=prompt, source=source)


def unaided(instance: InstanceRecord) -> InstanceRecord:
    """As raters get it. If they were told more for an oracle run, a comparison would measure their change too."""
    length = instance.source.partition(ORACLE)[2]
    return instance.model_copy(update={"prompt": instance.prompt[: int(length)]}) if length else instance
