"""Decode a run's captured samples with the VAE alone, on any machine."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from rich.console import Console

from trajprobe.models import loading
from trajprobe.models.catalog import Model, find_model
from trajprobe.models.needs import require_disk
from trajprobe.models.weights import HubWeights
from trajprobe.probes.collector import collector_paused, exempt_libraries
from trajprobe.probes.crew import Claims, present
from trajprobe.probes.preflight import sample_bytes, size_text
from trajprobe.probes.progress import progress
from trajprobe.probes.records import Settings
from trajprobe.probes.share import Setup
from trajprobe.probes.source import fetch_vae, vae_source
from trajprobe.probes.store import RunFolder
from trajprobe.probes.todo import Todo
from trajprobe.probes.work import free_memory, raters


@dataclass(frozen=True)
class Decoding:
    run: RunFolder
    model: Model
    settings: Settings
    source: Path | HubWeights
    setup: Setup
    todo: Todo

    @classmethod
    def checked(cls, run: RunFolder, settings: Settings, folder: Path | None, setup: Setup, todo: Todo) -> Self:
        model, source = find_model(settings.model), vae_source(record := run.record(), settings, folder)
        disk = {run.root: len(todo) * sample_bytes(model, settings)[1]}
        if isinstance(source, HubWeights):
            disk[source.cache] = source.bytes_to_fetch()
        else:
            fetch_vae(record, source)
        require_disk(disk)
        with collector_paused():
            from trajprobe.models.resources import choose_device

        device = str(choose_device(model, True, setup.device))
        return cls(run, model, settings, source, replace(setup, device=device), todo)

    def __str__(self) -> str:
        size = size_text(len(self.todo) * sample_bytes(self.model, self.settings)[1])
        return f"Decoding {len(self.todo)} samples of {self.model.name} on {self.setup.device}, to about {size}."

    def make(self, console: Console) -> None:
        run, model, setup, todo, device = self.run, self.model, self.setup, self.todo, str(self.setup.device)
        folder = fetch_vae(run.record(), self.source)
        with collector_paused():
            loading.import_quietly()
            from trajprobe.models.decoding_alone import load_decoder
            from trajprobe.probes.darkroom import Darkroom
            from trajprobe.probes.loop import make_samples, works_apart

            exempt_libraries()

        with (
            present(run, "worker"),
            raters(run, setup.by_rules, len(todo)) as rate,
            progress(console, "Decoding", len(todo)) as report,
        ):
            decoder = load_decoder(model, folder, self.settings.sampling, device, setup.speed, console.print)
            darkroom = Darkroom(run, model, self.settings, decoder, rate, keep_latents=setup.keep_latents)
            claims, apart = (
                Claims(run, todo.order(0, 1), partial(todo.is_open, run)),
                works_apart(model, device, decoder.name),
            )
            make_samples(run, claims, None, darkroom, console.print, report, apart=apart)
            del decoder, darkroom
        free_memory()
