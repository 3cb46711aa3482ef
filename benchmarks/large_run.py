"""Make a large run out of a finished one, without a model, so that reading it can be timed.

    python benchmarks/large_run.py SOURCE TARGET TIMES

Only the records are written: no clips, snapshots or pictures.
"""

import sys
from collections.abc import Iterator
from math import isqrt
from pathlib import Path

from trajprobe.probes.log import line_of
from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder, key_of, rating_key


def enlarge(source: Path, target: Path, times: int) -> None:
    """Write `times` copies of each sample of a rule-rated run, as more instances with more seeds each.

    Every copy has its own digests, and so its own lines in the readings log.
    """
    small, large = RunFolder(source), RunFolder(target)
    record, ratings = small.record(), small.ratings()
    if not record.rater or record.vlm:
        raise ValueError(f"{source} was not last rated by the rules")
    span = 1 + max(sample.seed for sample in record.samples)
    samples = []
    (target / "readings").mkdir(parents=True)
    with (target / "readings" / "enlarged.jsonl").open("wb") as log:
        for original in record.samples:
            kept, facts = small.instance_record(original), small.sample_record(original)
            clips = small.clips_record(original)
            if not (kept and facts and clips):
                raise ValueError(f"{source} is not finished: {original.path} has no snapshots or no clips")
            for sample in _copies(original, times, span):
                samples.append(sample)
                instance = kept.model_copy(update={"source": key_of(kept.source, sample.instance)[:24]})
                digests = {step: key_of(digest, sample.path) * 2 for step, digest in clips.clips.items()}
                _write(large.instance(sample) / "instance.json", instance.to_bytes())
                own_noise = facts.model_copy(update={"noise_seed": facts.noise_seed + len(samples)})
                _write(large.sample(sample) / "sample.json", own_noise.to_bytes())
                _write(large.clips(sample) / "clips.json", clips.model_copy(update={"clips": digests}).to_bytes())
                for step, digest in clips.clips.items():
                    rating = ratings[rating_key(digest, kept, record.rater)]
                    rating = rating.model_copy(update={"key": rating_key(digests[step], instance, record.rater)})
                    log.write(line_of(rating))
    large.save(record.model_copy(update={"samples": samples}))


def _copies(sample: Sample, times: int, span: int) -> Iterator[Sample]:
    """As many seeds as instances, or nearly. The source's seeds lie below `span`."""
    seeds = max(n for n in range(1, isqrt(times) + 1) if times % n == 0)
    for instance in range(times // seeds):
        for seed in range(seeds):
            yield Sample.of(sample.task, sample.level, f"{sample.instance}_{instance}", sample.seed + seed * span)


def _write(path: Path, content: bytes) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


if __name__ == "__main__":
    enlarge(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
