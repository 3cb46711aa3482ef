"""The set of figures that the report shows and `figures` saves."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from trajprobe.analysis.experiments import Experiments
from trajprobe.analysis.plots.experiments import draw_recovery, draw_success
from trajprobe.analysis.plots.films import chosen_sample, filmstrip
from trajprobe.analysis.plots.grids import sample_states, state_matrices, transition_heatmap
from trajprobe.analysis.plots.rates import rates_by_sigma
from trajprobe.analysis.plots.run_layers import sample_layers
from trajprobe.analysis.plots.style import off_screen, save
from trajprobe.analysis.pooling import Pool
from trajprobe.probes.files import whole

Drawing = Callable[[], Axes]


def experiment_figures(found: Experiments) -> dict[str, Drawing]:
    drawings: dict[str, Drawing] = {"recovery": partial(draw_recovery, found.contrasts)} if found.contrasts else {}
    return drawings | ({"best_of": partial(draw_success, found.best)} if found.best else {})


def usual_figures(pool: Pool) -> dict[str, Drawing]:
    """Those for which the pool has the data, by name."""
    if not any(track.pairs for track in pool.tracks):
        return {}
    found: dict[str, Callable[[Pool], Axes]] = {"transitions": transition_heatmap, "rates": rates_by_sigma}
    if pool.has_states:
        found |= {"states": sample_states, "matrices": state_matrices}
    if any(track.rows and track.pairs for track in pool.tracks):
        found["filmstrip"] = filmstrip
        if all(one.settings and one.settings.layers for one in pool.members):
            found["layers"] = sample_layers
    return {name: partial(draw, pool) for name, draw in found.items()}


def save_figures(pool: Pool, folder: Path, form: str, by: tuple[str, ...], samples: list[str]) -> Iterator[Path]:
    """Each of `samples` is INSTANCE or INSTANCE:SEED, and gets a filmstrip from each run that has it."""
    drawings: list[tuple[str, Drawing]] = []
    for group in pool.sections(*by):
        usual = {name: draw for name, draw in usual_figures(group).items() if name != "filmstrip" or not samples}
        drawings += [("-".join([name, *group.labels.values()]), draw) for name, draw in usual.items()]
    for member in pool.members:
        own = experiment_figures(Experiments.on(member.run)) if member.run else {}
        drawings += [("-".join([name, *[member.name] * (len(pool.members) > 1)]), draw) for name, draw in own.items()]
    for text in samples:
        match = re.fullmatch(r"(.+):(\d+)", text)
        instance, seed = (match[1], int(match[2])) if match else (text, None)
        track = chosen_sample(pool, instance, seed)
        for run in pool.by("run"):
            if any(str(one) == str(track) and one.rows and one.rows.digests for one in run.tracks):
                name = "-".join(["filmstrip", *[run.name] * (len(pool.members) > 1), instance, str(track.seed)])
                drawings.append((name, partial(filmstrip, run, instance=instance, seed=track.seed)))
    if not drawings:
        raise ValueError("no step pairs are labelled, so there is nothing to draw")
    paths: list[Path] = []
    for name, draw in sorted(drawings, key=lambda one: one[0].startswith("filmstrip")):  # these alone need the clips
        stem = re.sub(r"[^\w.-]+", "_", name)[:120]
        if (path := folder / f"{stem}.{form}") in paths:
            path = folder / f"{stem}-{len(paths)}.{form}"
        with off_screen(), whole(path) as partial_file:
            save(draw(), partial_file)
        paths.append(path)
        yield path
