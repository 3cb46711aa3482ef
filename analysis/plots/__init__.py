"""Figures. Each draws on one axis, and returns it. Most take a run, a path, a list of those or a pool."""

from trajprobe.analysis.plots.experiments import recovery_curve, success_by_compute
from trajprobe.analysis.plots.films import filmstrip
from trajprobe.analysis.plots.grids import sample_states, state_matrices, transition_heatmap
from trajprobe.analysis.plots.layers import layer_heatmaps
from trajprobe.analysis.plots.rates import differences, rates_by_sigma
from trajprobe.analysis.plots.run_layers import sample_layers
from trajprobe.analysis.plots.style import save

__all__ = [
    "differences",
    "filmstrip",
    "layer_heatmaps",
    "rates_by_sigma",
    "recovery_curve",
    "sample_layers",
    "sample_states",
    "save",
    "state_matrices",
    "success_by_compute",
    "transition_heatmap",
]
