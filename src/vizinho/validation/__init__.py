"""Metrics of a model's predictions on held-out rows, with confidence intervals."""
