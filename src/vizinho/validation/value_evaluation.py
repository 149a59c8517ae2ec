"""`ValueEvaluation`: the metrics of a regressor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vizinho.report.summaries import BaselineKind, BaselineScores, RegressionSummary, Score
from vizinho.validation.evaluation import Evaluation, replace_nonfinite
from vizinho.validation.intervals import estimate_uncertainty

#: The levels at which the report shows quantiles of the absolute error.
ERROR_QUANTILE_LEVELS = (0.5, 0.8, 0.95)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueEvaluation(Evaluation):
    """The metrics of a regressor on held-out rows, as `evaluate` and `auto_fit` return them.

    It prints as `vizinho evaluate` does, and displays as tables in a notebook. The baseline always predicts the
    mean of the training targets. A time series has two more baselines, the naive forecasts, which repeat the last
    value and the last cycle of the model's training rows.

    Attributes
    ----------
    task : "regression"
        The kind of task.
    truth, predicted, baseline : ndarray of shape (n_rows,)
        For each test row: the true value, the model's prediction and the baseline's prediction.
    last_value : ndarray of shape (n_rows,) or None
        For a time series: the latest training target before each test row, in the same series of a panel.
    seasonal : ndarray of shape (n_rows,) or None
        For a time series that spans a cycle: the latest training target at the same phase of `season`.
    season : {"day", "week", "year"}, float or None
        The cycle that `seasonal` repeats, or its period for a numeric time. Of several, it is the most accurate.
    weights : ndarray of shape (n_rows,)
        The sample weights, scaled to a mean of 1.
    coverage : float or None
        The fraction of the prediction intervals that contain the true value. None unless a coverage was requested.
    asked_coverage : float or None
        The requested coverage.
    mean_size : float or None
        The mean width of the prediction intervals.
    target : str
        The name of the target.
    estimate : {"test file", "nested folds", "folds", "held-out rows", "later rows"} or None
        How `auto_fit` obtained the test rows, as a member of a `StrEnum`. None for the result of `evaluate`.
    fold_count : int
        The number of folds, or periods of a time series, that the test rows come from.
    variance_inflation : float
        The factor by which the confidence intervals' variance is raised, because the folds share training rows.
    test_file : str or None
        The name of the file that the test rows come from.
    warnings : list of str
        Warnings about the data and the error estimate.
    dependence : SplitConstraints
        The groups and times of the test rows. The confidence interval accounts for them.

    See Also
    --------
    ClassEvaluation : The metrics of a classifier.

    Examples
    --------
    >>> from vizinho import KNNRegressor, evaluate
    >>> model = KNNRegressor(1).fit([[0], [1], [9]], [1.0, 2.0, 9.0])
    >>> evaluation = evaluate(model, [[8]], [8.0])
    >>> evaluation.rmse, evaluation.baseline_rmse
    (1.0, 4.0)
    """

    task = "regression"
    _METRIC_KEYS = ("rmse", "rmse_interval", "mae", "r2", "baseline_rmse", "baseline_mae", "baseline_r2")
    #: The attributes that `to_json` adds for a time series.
    _FORECAST_KEYS = ("last_value_rmse", "last_value_mae", "seasonal_rmse", "seasonal_mae", "season")

    last_value: NDArray[np.float64] | None = None
    seasonal: NDArray[np.float64] | None = None
    season: str | float | None = None

    @property
    def rmse(self) -> float:
        """The root mean squared error."""
        return self._compute_rmse(self.predicted)

    @property
    def rmse_interval(self) -> tuple[float, float]:
        """A 95% confidence interval for `rmse`, symmetric on a logarithmic scale.

        It is (0, inf) if there are too few rows, groups or periods to estimate it.
        """
        rmse = self.rmse
        if not rmse:
            return 0.0, 0.0
        relative_losses = ((self.truth - self.predicted) / rmse) ** 2
        variance, t_quantile, _ = estimate_uncertainty(relative_losses, self.weights, self.dependence)
        variance *= self.variance_inflation
        # Delta method: the standard error of log(rmse) is half the relative standard error of its square.
        factor = float(np.exp(t_quantile * variance**0.5 / 2)) if np.isfinite(variance) else np.inf
        return rmse / factor, rmse * factor

    @property
    def error(self) -> float:
        """The same as `rmse`."""
        return self.rmse

    @property
    def error_interval(self) -> tuple[float, float]:
        """The same as `rmse_interval`."""
        return self.rmse_interval

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self._compute_mae(self.predicted)

    @property
    def r2(self) -> float | None:
        """The coefficient of determination, R². None if the true values are constant."""
        return self._compute_r2(self.predicted)

    @property
    def baseline_rmse(self) -> float:
        """The baseline's root mean squared error."""
        return self._compute_rmse(self.baseline)

    @property
    def baseline_mae(self) -> float:
        """The baseline's mean absolute error."""
        return self._compute_mae(self.baseline)

    @property
    def baseline_r2(self) -> float | None:
        """The baseline's R². None if the true values are constant."""
        return self._compute_r2(self.baseline)

    @property
    def last_value_rmse(self) -> float | None:
        """The root mean squared error of repeating the last value. None unless the rows are a time series."""
        return None if self.last_value is None else self._compute_rmse(self.last_value)

    @property
    def last_value_mae(self) -> float | None:
        """The mean absolute error of repeating the last value. None unless the rows are a time series."""
        return None if self.last_value is None else self._compute_mae(self.last_value)

    @property
    def seasonal_rmse(self) -> float | None:
        """The root mean squared error of repeating the last `season`. None if there is no season."""
        return None if self.seasonal is None else self._compute_rmse(self.seasonal)

    @property
    def seasonal_mae(self) -> float | None:
        """The mean absolute error of repeating the last `season`. None if there is no season."""
        return None if self.seasonal is None else self._compute_mae(self.seasonal)

    def _list_metric_keys(self) -> list[str]:
        keys = super()._list_metric_keys()
        return keys if self.last_value is None else [*keys, *self._FORECAST_KEYS]

    def _score_forecast_baselines(self) -> list[BaselineScores]:
        """Return the scores of all the baselines of a time series, or an empty list for other rows."""
        if self.last_value is None:
            return []
        forecasts = {
            BaselineKind.LAST_VALUE: self.last_value,
            BaselineKind.SEASONAL: self.seasonal,
            BaselineKind.MEAN: self.baseline,
        }
        return [
            BaselineScores(kind, self.season, self._compute_rmse(y_pred), self._compute_mae(y_pred))
            for kind, y_pred in forecasts.items()
            if y_pred is not None
        ]

    def _summarize(self) -> RegressionSummary:
        forecast_baselines = self._score_forecast_baselines()
        lowest_baseline_rmse = min(
            (baseline.rmse for baseline in forecast_baselines), default=self.baseline_rmse
        )
        absolute_errors = np.abs(self.predicted - self.truth)
        quantiles = np.quantile(absolute_errors, ERROR_QUANTILE_LEVELS, method="inverted_cdf")
        return RegressionSummary(
            holdout=self._summarize_holdout(),
            coverage=self._summarize_coverage(),
            warnings=self.warnings,
            beats_baseline=self.rmse < lowest_baseline_rmse,
            rmse=Score(self.rmse, self.baseline_rmse, self.rmse_interval),
            mae=Score(self.mae, self.baseline_mae),
            r2=self.r2,
            baseline_r2=self.baseline_r2,
            forecast_baselines=forecast_baselines,
            error_quantiles=dict(zip(ERROR_QUANTILE_LEVELS, quantiles.tolist(), strict=True)),
            y_true=self.truth,
            y_pred=self.predicted,
        )

    def _compute_residual_norm(self, y_pred: NDArray | float) -> float:
        """Compute the weighted Euclidean norm of the residuals.

        `hypot` neither overflows nor underflows, as a sum of squares would.
        """
        return np.hypot.reduce(np.abs(self.truth - y_pred) * np.sqrt(self.weights))

    def _compute_rmse(self, y_pred: NDArray) -> float:
        return float(self._compute_residual_norm(y_pred) / self.rows**0.5)

    def _compute_mae(self, y_pred: NDArray) -> float:
        return self._compute_mean(np.abs(self.truth - y_pred))

    def _compute_r2(self, y_pred: NDArray) -> float | None:
        if not np.ptp(self.truth[self.weights > 0]):
            return None
        total_norm = self._compute_residual_norm(self._compute_mean(self.truth))
        return replace_nonfinite(1 - (self._compute_residual_norm(y_pred) / total_norm) ** 2)
