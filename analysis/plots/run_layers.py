"""The activation maps that a study has recorded."""

from typing import Any

from matplotlib.axes import Axes

from trajprobe.analysis.plots.films import chosen_sample
from trajprobe.analysis.plots.layers import layer_heatmaps
from trajprobe.analysis.pooling import Poolable, pool
from trajprobe.probes.layers import read_layers
from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder
from trajprobe.probes.stored_pictures import stored_picture


def sample_layers(
    results: Poolable, ax: Axes | None = None, *, instance: str | None = None, seed: int | None = None, **options: Any
) -> Axes:
    """One sample's maps over its first frame; by default the filmstrip's. `options` are those of `layer_heatmaps`."""
    track = chosen_sample(pool(results), instance, seed)
    run, sample = RunFolder(track.member.path), Sample.of(track.task, track.level, track.instance, track.seed)
    ax = layer_heatmaps(*read_layers(run.layers(sample)), ax, image=stored_picture(run.first_frame(sample)), **options)
    ax.set_title(f"{track}\n{ax.get_title('left')}", loc="left", fontsize=9, parse_math=False)
    return ax
