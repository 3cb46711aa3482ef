"""Before and after a study's workers: check its instances, and enter it in the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from trajprobe.probes.crew import Role, present
from trajprobe.probes.files import write_whole
from trajprobe.probes.instances import check_instance, keep_instance
from trajprobe.probes.plan import Plan, check_resume, check_settings, check_source, each_instance
from trajprobe.probes.records import Failure, OutsideSettings, Settings
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder


def check_study(run: RunFolder, plan: Plan) -> Plan:
    """The plan, with the instances whose files are at fault set aside.

    It is refused if none is left, or if the run holds one of them: its old rules would go on counting.
    """
    check_resume(run, plan.settings, plan.samples)
    begun, found = run.has_samples(), {}
    for sample, instance in {} if plan.settings.suite.startswith("builtin") else each_instance(plan.samples).items():
        stored = run.instance_record(sample) if begun else None
        if stored is None or instance.rules not in (None, stored.rules) or instance.criteria != stored.criteria:
            try:
                check_instance(instance)
            except (ValueError, OSError) as error:
                found[sample.task, sample.instance] = describe(error)
    faults = plan.faults | {one: found[name] for one in plan.samples if (name := (one.task, one.instance)) in found}
    for sample, fault in faults.items():
        if len(faults) == len(plan.asked) or (begun and run.instance(sample).exists()):
            raise ValueError(fault)
    return replace(plan, samples={key: one for key, one in plan.samples.items() if key not in faults}, faults=faults)


@contextmanager
def joined(
    run: RunFolder, settings: Settings | OutsideSettings, role: Role = "command", *, awaited: bool = False
) -> Iterator[None]:
    """Begin the run or go on with it. One without samples takes new settings only if nobody is in it or `awaited`."""

    def enter(alone: bool) -> None:
        check_resume(run, settings, {})  # another command may have begun the run since
        if (alone and not awaited) or not run.exists():
            run.start(settings)
        else:
            check_settings(run, run.record(), settings)

    with present(run, role, enter):
        yield


def enter_study(run: RunFolder, plan: Plan) -> None:
    """List its samples, note those that cannot be made, and bring the rules and rubrics up to date."""
    list_samples(run, plan)
    for sample, fault in plan.faults.items():
        write_whole(run.failure(sample), Failure(stage="input", error=fault).to_bytes())
    update_instances(run, plan)


def list_samples(run: RunFolder, plan: Plan) -> None:
    run.change(lambda record: {"samples": list(dict.fromkeys([*record.samples, *plan.asked]))})


def update_instances(run: RunFolder, plan: Plan) -> None:
    """Those that the run holds, and those that it has lost although it has their samples."""
    seen = set[tuple[str, str]]()
    for sample, instance in plan.samples.items():
        if (name := (sample.task, sample.instance)) in seen:
            continue
        if stored := run.instance_record(sample):
            check_source(run, sample, stored, instance)
        if stored or run.clips(sample).exists() or run.sample(sample).exists():
            keep_instance(run, sample, instance, plan)
            seen.add(name)
