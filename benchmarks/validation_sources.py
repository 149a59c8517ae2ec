"""The data sources of the validation benchmark. Each generates a training and a test table with the target "y"."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.tables import DATA_DIRECTORY
from vizinho import read_table

TRAIN_COUNT = 600
TEST_COUNT = 10_000
#: A time series is tested on the period that follows its training rows, which is a tenth as long.
SERIES_LENGTH = TRAIN_COUNT + TRAIN_COUNT // 10

#: Real tables whose rows count as independent: the file, the target, and the columns to drop.
PUBLIC_TABLES = {
    "adult": ("adult_train.csv.gz", "income"),
    "bank": ("wild/bank-additional.csv", "y", "duration"),
    "California": ("california_housing.csv.gz", "median_house_value"),
    "diamonds": ("diamonds.csv.gz", "price"),
    "King County": ("tables/king_county.csv.gz", "price"),
    "letter": ("letter.csv", "lettr"),
    "magic": ("tables/magic.csv.gz", "Class"),
    "mushrooms": ("wild/mushrooms.csv", "type"),
    "shoppers": ("tables/shoppers.csv.gz", "Revenue"),
    "telco churn": ("tables/telco_churn.csv.gz", "Churn", "customerID"),
}

_FEATURE_COUNT = 5
_VISITS_PER_PATIENT = 6
_HOSPITAL_COUNT = 30
_HOSPITAL_SIZE = 12
#: The lag-1 autocorrelation of the autoregressive series.
_AUTOCORRELATION = 0.9
#: The first date of a series, in days since the Unix epoch.
FIRST_DAY = 18_000
_MILLISECONDS_PER_HOUR = 3_600_000


def compute_signal(X):
    """Return the noiseless target."""
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3] / 2


def split_table(table, train_count=TRAIN_COUNT):
    return table[:train_count], table[train_count:]


def make_daily_dates():
    return pl.Series(np.arange(SERIES_LENGTH) + FIRST_DAY).cast(pl.Date)


def generate_independent_rows(rng, train_count=TRAIN_COUNT):
    X = rng.normal(size=(train_count + TEST_COUNT, _FEATURE_COUNT))
    y = compute_signal(X) + rng.normal(size=len(X)) / 2
    return split_table(pl.DataFrame(X).with_columns(y=y), train_count)


def generate_duplicated_rows(rng):
    """Generate half as many distinct training rows, and repeat each one to four times."""
    train, test = generate_independent_rows(rng, TRAIN_COUNT // 2)
    repeat_counts = rng.integers(1, 5, len(train))
    return train[np.repeat(np.arange(len(train)), repeat_counts)], test


def generate_grouped_rows(rng):
    """Generate patients with several similar visits and a random effect. The test rows are of new patients."""
    patient_ids = np.arange(TRAIN_COUNT + TEST_COUNT) // _VISITS_PER_PATIENT
    patient_count = patient_ids[-1] + 1
    patient_features = rng.normal(size=(patient_count, _FEATURE_COUNT))
    patient_effects = rng.normal(size=patient_count) / 2
    X = patient_features[patient_ids] + rng.normal(size=(len(patient_ids), _FEATURE_COUNT)) / 10
    y = compute_signal(X) + patient_effects[patient_ids] + rng.normal(size=len(X)) / 5
    return split_table(pl.DataFrame(X).with_columns(patient_id=patient_ids, y=y))


def generate_autoregressive_series(rng):
    """Generate daily rows whose features and noise are AR(1) processes with unit variance."""
    processes = rng.normal(size=(SERIES_LENGTH, _FEATURE_COUNT + 1))
    innovation_scale = (1 - _AUTOCORRELATION**2) ** 0.5
    for day in range(1, SERIES_LENGTH):
        processes[day] = _AUTOCORRELATION * processes[day - 1] + innovation_scale * processes[day]
    X = processes[:, :_FEATURE_COUNT]
    y = compute_signal(X) + processes[:, _FEATURE_COUNT] / 2
    return split_table(pl.DataFrame(X).with_columns(date=make_daily_dates(), y=y))


def generate_random_walk(rng):
    return split_table(
        pl.DataFrame({"date": make_daily_dates(), "y": rng.normal(size=SERIES_LENGTH).cumsum()})
    )


def generate_daily_cycle(rng):
    """Generate the sum of a 24-hour sinusoid and a random walk, sampled every three hours."""
    hours = 3 * np.arange(SERIES_LENGTH)
    y = 3 * np.sin(hours * np.pi / 12) + rng.normal(size=SERIES_LENGTH).cumsum() / 3
    timestamps = pl.Series(hours * _MILLISECONDS_PER_HOUR).cast(pl.Datetime("ms"))
    return split_table(pl.DataFrame({"time": timestamps, "y": y}))


def generate_jittered_copies(rng):
    """Repeat each training row three times, with noise of 1% of a standard deviation in the features."""
    train, test = generate_independent_rows(rng, TRAIN_COUNT // 3)
    X = train.drop("y").to_numpy().repeat(3, axis=0)
    X += rng.normal(size=X.shape) / 100
    return pl.DataFrame(X).with_columns(y=train["y"].to_numpy().repeat(3)), test


def generate_rounded_copy(rng):
    """Append a copy of the training rows that is rounded to four decimals."""
    train, test = generate_independent_rows(rng, TRAIN_COUNT // 2)
    return pl.concat([train, train.select(pl.all().round(4))]), test


def generate_labeled_copy(rng):
    """Append a copy of the training rows that differs only in the column "source"."""
    train, test = generate_independent_rows(rng, TRAIN_COUNT // 2)
    copies = [train.with_columns(source=pl.lit(name)) for name in ("a", "b")]
    return pl.concat(copies), test.with_columns(source=pl.lit("a"))


def generate_smote_rows(rng):
    """Balance a class of a fifth of the rows by interpolating towards five neighbours. The test rows are balanced."""
    train, test = generate_independent_rows(rng)
    threshold = test["y"].quantile(0.8)
    X = train.drop("y").to_numpy()
    is_rare = train["y"].to_numpy() > threshold
    X_rare = X[is_rare]
    neighbors = np.argsort(np.linalg.norm(X_rare[:, None] - X_rare, axis=2), axis=1)[:, 1:6]
    new_count = len(X) - 2 * len(X_rare)
    starts = rng.integers(len(X_rare), size=new_count)
    ends = neighbors[starts, rng.integers(5, size=new_count)]
    X_new = X_rare[starts] + rng.random((new_count, 1)) * (X_rare[ends] - X_rare[starts])
    train = pl.DataFrame(np.vstack([X, X_new])).with_columns(y=np.append(is_rare, np.ones(new_count, bool)))
    test = test.with_columns(y=pl.col("y") > threshold)
    rare_test = test.filter("y")
    return train, pl.concat([rare_test, test.filter(~pl.col("y")).head(len(rare_test))])


def generate_hospitals(rng, *, spread, has_column):
    """Generate 30 training hospitals of 12 rows with a random effect. The test rows are of new hospitals.

    `spread` is the standard deviation of the features within a hospital, relative to their total.
    """
    hospital_ids = np.arange(_HOSPITAL_COUNT * _HOSPITAL_SIZE + TEST_COUNT) // _HOSPITAL_SIZE
    centers = rng.normal(size=(hospital_ids[-1] + 1, _FEATURE_COUNT)) * (1 - spread**2) ** 0.5
    X = centers[hospital_ids] + spread * rng.normal(size=(len(hospital_ids), _FEATURE_COUNT))
    y = X[:, 0] + rng.normal(size=len(centers))[hospital_ids] + rng.normal(size=len(X)) / 5
    table = pl.DataFrame(X).with_columns(y=y)
    if has_column:
        table = table.with_columns(hospital="H" + pl.Series(hospital_ids).cast(pl.String))
    return split_table(table, _HOSPITAL_COUNT * _HOSPITAL_SIZE)


def generate_popular_products(rng):
    """Draw rows from 200 products with fixed labels, with a frequency that is inverse to their rank."""
    products = pl.DataFrame(rng.normal(size=(200, _FEATURE_COUNT)))
    products = products.with_columns(y=products[:, 0] + 2 * rng.normal(size=200) > 0)
    frequencies = 1 / np.arange(1, 201)
    rows = rng.choice(200, 3 * TRAIN_COUNT + TEST_COUNT, p=frequencies / frequencies.sum())
    return split_table(products[rows], 3 * TRAIN_COUNT)


def generate_panel(rng):
    """Generate a random walk for each of 20 countries, over 30 training years and 3 test years."""
    walks = rng.normal(size=(33, 20)).cumsum(axis=0) / 2 + 3 * rng.normal(size=20)
    x = rng.normal(size=walks.size)
    countries = np.tile([f"C{index}" for index in range(20)], 33)
    years = np.arange(1990, 2023).repeat(20)
    return split_table(
        pl.DataFrame({"country": countries, "year": years, "x": x, "y": walks.ravel() + x / 2})
    )


def generate_numbered_walk(rng):
    days = np.arange(SERIES_LENGTH) + 1
    return split_table(pl.DataFrame({"day": days, "y": rng.normal(size=SERIES_LENGTH).cumsum()}))


def generate_inflated_sales(rng):
    """Generate prices that rise with irregular sale dates. The test rows are the latest tenth."""
    days = np.sort(rng.integers(2_000, size=SERIES_LENGTH))
    X = rng.normal(size=(SERIES_LENGTH, _FEATURE_COUNT))
    y = 100 + 20 * X[:, 0] + days / 40 + 10 * rng.normal(size=SERIES_LENGTH)
    return split_table(pl.DataFrame(X).with_columns(sold=pl.Series(days + FIRST_DAY).cast(pl.Date), y=y))


def generate_daily_sales(rng):
    days = np.arange(SERIES_LENGTH)
    y = 100 + 0.2 * days + 15 * (days % 7 >= 5) + 2 * rng.normal(size=SERIES_LENGTH)
    return split_table(pl.DataFrame({"date": make_daily_dates(), "y": y}))


@cache
def load_public_table(name):
    """Return one of `PUBLIC_TABLES`, with its target renamed to "y"."""
    file_name, target, *dropped_columns = PUBLIC_TABLES[name]
    table = read_table(DATA_DIRECTORY / file_name).drop(dropped_columns)
    if target != "y":
        table = table.rename({"y": "y_feature"}, strict=False).rename({target: "y"})
    return table


def sample_public_table(name, rng, *, bootstrap=False):
    """Split a public table at random. `bootstrap` resamples the training rows."""
    table = load_public_table(name)
    train, test = split_table(table[rng.permutation(len(table))[: TRAIN_COUNT + TEST_COUNT]])
    if bootstrap:
        train = train[rng.integers(TRAIN_COUNT, size=TRAIN_COUNT)]
    return train, test


def generate_with_binary_target(generate, rng):
    return [table.with_columns(y=pl.col("y") > 0) for table in generate(rng)]


class DataSource(NamedTuple):
    #: Takes a random generator, and returns a training table and a test table.
    generate: Callable
    #: The `rule` of the alternative estimate that applies to the test rows, if the main estimate does not.
    alternative_rule: str | None = None


def _make_binary_source(generate):
    return DataSource(partial(generate_with_binary_target, generate))


DEPENDENT_SOURCES = {
    "Copied, classes": _make_binary_source(generate_duplicated_rows),
    "Copied, numbers": DataSource(generate_duplicated_rows),
    "Copies with 1% jitter": _make_binary_source(generate_jittered_copies),
    "Copy rounded to 4 decimals": _make_binary_source(generate_rounded_copy),
    "Copy with a source column": _make_binary_source(generate_labeled_copy),
    "SMOTE": DataSource(generate_smote_rows),
    "adult, bootstrapped": DataSource(partial(sample_public_table, "adult", bootstrap=True)),
    "diamonds, bootstrapped": DataSource(partial(sample_public_table, "diamonds", bootstrap=True)),
    "Products by popularity": DataSource(generate_popular_products, "rows"),
    "Patient ids, classes": _make_binary_source(generate_grouped_rows),
    "Patient ids, numbers": DataSource(generate_grouped_rows),
    "Hospitals in a column": DataSource(partial(generate_hospitals, spread=1, has_column=True), "groups"),
    "Tight groups, no column": DataSource(partial(generate_hospitals, spread=0.1, has_column=False)),
    "Loose groups, no column": DataSource(partial(generate_hospitals, spread=0.3, has_column=False)),
    "Series, classes": _make_binary_source(generate_autoregressive_series),
    "Series, numbers": DataSource(generate_autoregressive_series),
    "Random walk by date": DataSource(generate_random_walk),
    "Random walk by day number": DataSource(generate_numbered_walk),
    "Daily cycle and walk": DataSource(generate_daily_cycle),
    "Panel by year": DataSource(generate_panel),
    "Sales with inflation": DataSource(generate_inflated_sales),
    "Daily sales with a trend": DataSource(generate_daily_sales),
}
INDEPENDENT_SOURCES = {
    "Independent, classes": _make_binary_source(generate_independent_rows),
    "Independent, numbers": DataSource(generate_independent_rows),
    **{name: DataSource(partial(sample_public_table, name)) for name in PUBLIC_TABLES},
}
