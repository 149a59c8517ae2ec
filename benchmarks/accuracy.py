"""Compare the cross-validated error of vizinho with that of gradient boosting, a random forest and CatBoost."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from benchmarks.reporting import print_header, print_row
from benchmarks.sources import HELD_OUT_SOURCES, SOURCES, TUNING_SOURCES, load_dataset, make_outer_folds
from vizinho import KNNClassifier, KNNRegressor, UnseenLevelWarning, auto_fit

NOISE_DATASETS = ("letter", "oj", "concrete")
NOISE_COLUMN_COUNT = 50
#: The datasets on which condensing is measured, with the fraction of rows to keep.
CONDENSED_FRACTIONS = {"adult": 0.05, "letter": 0.25, "california": 0.25}
COVERAGES = (0.9, 0.99)
#: The time budget of `auto_fit`: five folds of CatBoost, each on 80% of the rows, plus a final fit.
CATBOOST_FIT_COUNT = 5


def fit_boosting(X, y, is_regression):
    if is_regression:
        return ensemble.HistGradientBoostingRegressor(random_state=0).fit(X, y)
    return ensemble.HistGradientBoostingClassifier(random_state=0).fit(X, y)


def fit_forest(X, y, is_regression):
    column_transformer = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_include="category"),
        ),
        remainder="passthrough",
    )
    estimator_type = ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier
    return make_pipeline(column_transformer, estimator_type(n_jobs=-1, random_state=0)).fit(X, y)


def fit_catboost(X, y, is_regression):
    categorical_columns = list(X.select_dtypes("category"))

    def fill_missing_categories(table):
        table = table.astype(dict.fromkeys(categorical_columns, object))
        return table.fillna(dict.fromkeys(categorical_columns, ""))

    estimator_type = CatBoostRegressor if is_regression else CatBoostClassifier
    estimator = estimator_type(
        iterations=500, cat_features=categorical_columns, verbose=0, allow_writing_files=False
    )
    return make_pipeline(FunctionTransformer(fill_missing_categories), estimator).fit(X, y)


def fit_knn(X, y, is_regression, **params):
    estimator_type = KNNRegressor if is_regression else KNNClassifier
    return estimator_type(**params).fit(X, y)


def fit_with_auto_fit(X, y, is_regression):
    task = "regression" if is_regression else "classification"
    return auto_fit(X, y, task=task, progress=False).model


#: The first model is the baseline.
FIT_FUNCTIONS: dict[str, Callable] = {
    "boosting": fit_boosting,
    "forest": fit_forest,
    "CatBoost": fit_catboost,
    "default": fit_knn,
    "weights": partial(fit_knn, feature_weights="learn"),
    "learned": partial(fit_knn, metric="learned"),
    "auto_fit": fit_with_auto_fit,
}


def cross_validate(fit: Callable, name: str, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    """Return the RMSE or the error rate in percent, and the mean seconds to fit and predict one fold."""
    folds = make_outer_folds(name, y)
    is_regression = SOURCES[name].is_regression
    total_loss = 0.0
    start = time.perf_counter()
    for train, test in folds:
        y_pred = fit(X.iloc[train], y[train], is_regression).predict(X.iloc[test]).ravel()
        losses = (y_pred - y[test]) ** 2 if is_regression else y_pred != y[test]
        total_loss += np.sum(losses)
    error = (total_loss / len(y)) ** 0.5 if is_regression else 100 * total_loss / len(y)
    return error, (time.perf_counter() - start) / len(folds)


def compute_geometric_mean(values: list | np.ndarray) -> np.ndarray:
    """Compute the geometric mean along the first axis."""
    return np.exp(np.log(values).mean(axis=0))


def format_error(error: float, is_regression: bool) -> str:
    """Format an RMSE or an error percentage with about three significant digits."""
    decimals = max(0, 2 - int(np.log10(error)))
    unit = "" if is_regression else "%"
    return f"{error:,.{decimals}f}{unit}"


def compare_models(title: str, names: list[str]) -> None:
    """Print the baseline's error and the other models' errors relative to it, each with its seconds per fold."""
    print_header(title, "Rows", *FIT_FUNCTIONS, align_right=True)
    error_ratios = []
    fold_seconds = []
    for name in names:
        X, y = load_dataset(name)
        errors, seconds = np.array([cross_validate(fit, name, X, y) for fit in FIT_FUNCTIONS.values()]).T
        ratios = errors / errors[0]
        error_ratios.append(ratios)
        fold_seconds.append(seconds)
        labels = [format_error(errors[0], SOURCES[name].is_regression)]
        labels += [f"{ratio:.2f}" for ratio in ratios[1:]]
        entries = [f"{label} ({duration:.2f})" for label, duration in zip(labels, seconds, strict=True)]
        print_row(name, f"{len(y):,}", *entries)

    means = zip(compute_geometric_mean(error_ratios), compute_geometric_mean(fold_seconds), strict=True)
    print_row("**Geometric mean**", "", *(f"**{ratio:.3f}** ({duration:.2f})" for ratio, duration in means))
    seconds_by_model = dict(zip(FIT_FUNCTIONS, np.transpose(fold_seconds), strict=True))
    budget_fractions = seconds_by_model["auto_fit"] / (CATBOOST_FIT_COUNT * seconds_by_model["CatBoost"])
    print(
        f"\n`auto_fit` takes {compute_geometric_mean(budget_fractions):.2f} of the time of {CATBOOST_FIT_COUNT} fits "
        f"of CatBoost, and more on {np.sum(budget_fractions > 1)} of these {len(names)} tables."
    )


def compare_with_noise_columns(names: list[str]) -> None:
    """Print the error of each kind of distance without and with additional columns of Gaussian noise."""
    model_names = ("default", "weights", "learned")
    print_header("Error % or RMSE, without and with noise", *model_names, align_right=True)
    for name in names:
        X, y = load_dataset(name)
        noise = np.random.default_rng(0).normal(size=(len(y), NOISE_COLUMN_COUNT))
        X_noisy = X.join(pd.DataFrame(noise).add_prefix("noise"))
        entries = []
        for model_name in model_names:
            error, _ = cross_validate(FIT_FUNCTIONS[model_name], name, X, y)
            noisy_error, _ = cross_validate(FIT_FUNCTIONS[model_name], name, X_noisy, y)
            entries.append(f"{error:.2f}, {noisy_error:.2f}")
        print_row(name, *entries)


def compare_condensed_models(names: list[str]) -> None:
    """Print the error and the conformal coverage of full and condensed models on a 25% test split."""
    titles = ["Table", "Model", "Rows", "Error % or RMSE"]
    for coverage in COVERAGES:
        titles += [f"Coverage at {coverage}", "Size"]
    print_header(*titles, align_right=True)
    for name in names:
        X_train, X_test, y_train, y_test = train_test_split(*load_dataset(name), random_state=0)
        is_regression = SOURCES[name].is_regression
        models = {
            model_name: FIT_FUNCTIONS[model_name](X_train, y_train, is_regression)
            for model_name in ("default", "learned")
        }
        models |= {
            f"{model_name}, condensed": model.condense(CONDENSED_FRACTIONS[name])
            for model_name, model in models.items()
        }
        evaluate_model = evaluate_regressor if is_regression else evaluate_classifier
        for model_name, model in models.items():
            print_row(name, model_name, f"{model.n_samples_fit_:,}", *evaluate_model(model, X_test, y_test))


def evaluate_classifier(model: KNNClassifier, X_test: pd.DataFrame, y_test: np.ndarray) -> list[str]:
    """Format the error percentage, and for each of `COVERAGES` the empirical coverage and the mean set size."""
    entries = [f"{100 * np.mean(model.predict(X_test) != y_test):.2f}"]
    is_true_class = y_test[:, None] == model.classes_
    for coverage in COVERAGES:
        prediction_sets = model.predict_set(X_test, coverage)
        entries.append(f"{prediction_sets[is_true_class].sum() / len(y_test):.3f}")
        entries.append(f"{prediction_sets.sum(axis=1).mean():.2f}")
    return entries


def evaluate_regressor(model: KNNRegressor, X_test: pd.DataFrame, y_test: np.ndarray) -> list[str]:
    """Format the RMSE, and for each of `COVERAGES` the empirical coverage and the mean interval width."""
    entries = [f"{np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)):,.0f}"]
    for coverage in COVERAGES:
        lower, upper = model.predict_interval(X_test, coverage).T
        entries.append(f"{np.mean((lower <= y_test) & (y_test <= upper)):.3f}")
        entries.append(f"{np.mean(upper - lower):,.0f}")
    return entries


def warm_up() -> None:
    """Fit every model on a classification and a regression dataset, so that the timings exclude compilation."""
    for name in ("oj", "carseats"):
        for fit in FIT_FUNCTIONS.values():
            fit(*load_dataset(name), SOURCES[name].is_regression)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(SOURCES), help="the dataset names; by default, all")
    options = parser.parse_args()
    unknown_names = set(options.tables) - set(SOURCES)
    if unknown_names:
        parser.error(f"unknown tables {sorted(unknown_names)}; choose from {list(SOURCES)}")
    warnings.simplefilter("ignore", UnseenLevelWarning)
    warm_up()
    for print_section, section_names in (
        (partial(compare_models, "Set aside"), HELD_OUT_SOURCES),
        (partial(compare_models, "Used in tuning"), TUNING_SOURCES),
        (compare_with_noise_columns, NOISE_DATASETS),
        (compare_condensed_models, CONDENSED_FRACTIONS),
    ):
        selected_names = [name for name in section_names if name in options.tables]
        if selected_names:
            print_section(selected_names)


if __name__ == "__main__":
    main()
