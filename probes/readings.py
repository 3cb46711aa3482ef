"""Find a snapshot's reading in the log, whichever kind of rater gave it."""

from collections.abc import Callable

from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.records import InstanceRecord, Sample
from trajprobe.probes.store import rating_keys, vlm_key


def reading_keys(sample: Sample, instance: InstanceRecord, rater: str) -> Callable[[str], str]:
    """From a clip's digest to its reading's key. A plugin's rater is told all that the rules and a VLM are."""
    if ":" not in rater:
        return rating_keys(instance, rater)
    if rater.startswith(PLUGIN):
        return rating_keys(instance, vlm_key("state", [], sample, instance, rater))
    return lambda digest: vlm_key("state", [digest], sample, instance, rater)
