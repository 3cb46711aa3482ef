"""Figures. Each takes a run, a path, a list of those or a pool, draws on one axis, and returns it."""

from trajprobe.analysis.plots.experiments import recovery_curve, success_by_compute
from trajprobe.analysis.plots.films import filmstrip
from trajprobe.analysis.plots.grids import sample_states, state_matrices, transition_heatmap
from trajprobe.analysis.plots.rates import differences, rates_by_sigma
from trajprobe.analysis.plots.style import save

__all__ = [
    "differences",
    "filmstrip",
    "rates_by_sigma",
    "recovery_curve",
    "sample_states",
    "save",
    "state_matrices",
    "success_by_compute",
    "transition_heatmap",
]
