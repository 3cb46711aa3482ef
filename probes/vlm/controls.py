"""A branch's wrong final video is also compared with its control's, if that is wrong too."""

from dataclasses import replace

from trajprobe.probes.records import Sample, Settings
from trajprobe.probes.store import RunFolder, vlm_key
from trajprobe.probes.vlm.job import CONTROL, Job


def with_controls(run: RunFolder, jobs: dict[Sample, Job], rater: str) -> dict[Sample, Job]:
    settings = run.record().settings if jobs else None
    if not isinstance(settings, Settings) or not (branch := settings.branch) or branch == branch.control:
        return jobs
    control = RunFolder(run.root.resolve().with_name(branch.control.name))
    known = control.ratings()

    def joined(sample: Sample, job: Job) -> Job:
        if not (clip := control.stored_clips(sample).get(settings.final)):
            return job
        rating = known.get(vlm_key("state", [clip.digest], sample, job.instance, rater))
        wrong = rating and rating.reading and rating.reading.state == "wrong"
        return replace(job, clips={**job.clips, CONTROL: clip}) if wrong else job

    return {sample: joined(sample, job) for sample, job in jobs.items()}
