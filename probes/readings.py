"""Find a snapshot's reading in the log, whichever kind of rater gave it."""

from collections.abc import Callable

from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.records import InstanceRecord, Rating, Sample
from trajprobe.probes.store import RunFolder, rating_keys, vlm_key


def reading_keys(sample: Sample, instance: InstanceRecord, rater: str) -> Callable[[str], str]:
    """From a clip's digest to its reading's key. A plugin's rater is told all that the rules and a VLM are."""
    if ":" not in rater:
        return rating_keys(instance, rater)
    if rater.startswith(PLUGIN):
        return rating_keys(instance, vlm_key("state", [], sample, instance, rater))
    return lambda digest: vlm_key("state", [digest], sample, instance, rater)


def readings_of(run: RunFolder, rater: str | None = None) -> dict[tuple[Sample, int], Rating]:
    """By sample and step, each with a reading or an error. `rater` is a full name, by default the shown one's."""
    record, known, found = run.record(), run.ratings(), {}
    for sample in record.samples:
        if instance := run.instance_record(sample):
            key_for = reading_keys(sample, instance, rater or record.rater or "")
            for step, clip in run.stored_clips(sample).items():
                if (rating := known.get(key_for(clip.digest))) and (rating.reading or rating.error is not None):
                    found[sample, step] = rating
    return found
