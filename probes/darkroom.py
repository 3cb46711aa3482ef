"""The second stage: decode a sample's snapshots to clips."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from trajprobe.models.catalog import Model
from trajprobe.models.decoding import Decoder, is_out_of_memory
from trajprobe.probes.files import file_digest, whole
from trajprobe.probes.latents import damaged_latents, drop_latents, read_latents
from trajprobe.probes.media import write_video
from trajprobe.probes.notes import FastPaths
from trajprobe.probes.records import ClipsRecord, Sample, Settings
from trajprobe.probes.store import RunFolder

Videos = Iterator[np.ndarray]
Write = Callable[[Videos], None]


class Darkroom:
    """One thread may decode while another writes. `then` gets each sample whose clips are whole, in the writer's."""

    def __init__(
        self,
        run: RunFolder,
        model: Model,
        settings: Settings,
        decoder: Decoder,
        then: Callable[[Sample], None],
        *,
        keep_latents: bool,
    ) -> None:
        self._run, self._fps, self._steps, self.decoder = run, model.fps, settings.captured, decoder
        self._then, self._keep_latents, self._paths = then, keep_latents, FastPaths(run)
        decoder.at_once = model.decode_batch

    def develop[T](self, sample: Sample, carry: Callable[[Videos, Write], T]) -> T:
        """`carry` draws the videos, each decoded when asked for, and has them written.

        Out of memory, all are decoded again with less. Were only the rest, a pair's label could come from the change.
        """
        latents = self._latents(sample)
        while True:
            try:
                return carry(self.decoder.videos(latents), partial(self._write, sample, self.decoder.name))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                failure = error.with_traceback(None)  # its frames hold the tensors
            if not self.decoder.use_less():
                raise failure

    def _latents(self, sample: Sample) -> torch.Tensor:
        try:
            stored = load(read_latents(self._run, sample))
            return torch.cat([stored[f"step_{step}"] for step in self._steps])
        except (SafetensorError, KeyError) as error:
            raise damaged_latents(self._run, sample) from error

    def _write(self, sample: Sample, decoder: str, videos: Videos) -> None:
        with whole(self._run.clips(sample), folder=True) as folder:
            digests, start = {}, perf_counter()
            for step, video in zip(self._steps, videos, strict=True):
                path = folder / self._run.clip(sample, step).name
                write_video(path, video, self._fps)
                digests[step] = file_digest(path)
            self._paths.note({"decoder": decoder})
            record = ClipsRecord(clips=digests, decoder=decoder, seconds=(perf_counter() - start) / len(digests))
            (folder / "clips.json").write_bytes(record.to_bytes())
        if not self._keep_latents:
            drop_latents(self._run, sample)
        self._then(sample)
