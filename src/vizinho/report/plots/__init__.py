"""Matplotlib plots of models, explanations and evaluations.

Each function draws on the axes `ax`, or on a new figure, and returns the axes.
"""

from vizinho.report.plots.confusion import plot_confusion
from vizinho.report.plots.neighbors import plot_neighbors
from vizinho.report.plots.predictions import plot_predictions
from vizinho.report.plots.ranking_curves import plot_gains, plot_roc
from vizinho.report.plots.regions import plot_curve, plot_regions
from vizinho.report.plots.tuning import plot_tuning
from vizinho.report.plots.weights import plot_weights

__all__ = [
    "plot_confusion",
    "plot_curve",
    "plot_gains",
    "plot_neighbors",
    "plot_predictions",
    "plot_regions",
    "plot_roc",
    "plot_tuning",
    "plot_weights",
]
