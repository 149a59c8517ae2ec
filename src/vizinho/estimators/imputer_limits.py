"""Keep imputed integers and decimals within the range of their column.

Means are computed in float64, which rounds integers beyond 2**53 ("long integers"). A rounded mean can lie outside
the range of the training values, or overflow the column's dtype, so it is clipped to exact limits.
"""

from dataclasses import replace
from decimal import MAX_PREC, Context, Decimal

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.estimators.source_schema import SourceSchema
from vizinho.parsing.literals import MAX_EXACT_INTEGER
from vizinho.preprocessing.columns import mask_sentinels, to_categorical
from vizinho.preprocessing.schema import DEFAULT_MODEL_NAME
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.transformer import FeatureTransformer

#: The exact (minimum, maximum) of each training column of long integers, as in {"id": (0, 2**63 - 1)}.
type IntegerLimits = dict[str, tuple[int, int]]


def record_integer_limits(
    transformer: FeatureTransformer, table: InputTable, previous_limits: IntegerLimits
) -> SourceSchema | None:
    """Return a source schema with the exact `low` and `high` of each column of long integers, or None if there is none.

    The limits are kept in a source schema so that the model file stores them. `transformer` was fitted on `table`
    and, in `partial_fit`, on earlier rows whose limits are `previous_limits`.
    """
    schema = transformer.schema
    magnitudes = np.maximum(-transformer.statistics.minimums, transformer.statistics.maximums)
    if magnitudes.max() < MAX_EXACT_INTEGER:
        return None
    origin = SourceSchema.from_transformer(transformer)
    features = list(origin.features)
    table = schema.complete_records(table)
    column_indices = schema.match_columns(table, DEFAULT_MODEL_NAME) or range(len(features))
    for index in np.flatnonzero(magnitudes >= MAX_EXACT_INTEGER).tolist():
        encoder = schema.columns[index]
        column = to_categorical(table.get_column(column_indices[index]))
        values = to_categorical(mask_sentinels(column, encoder.na_values)).categories
        values = [*values, *previous_limits.get(encoder.name, ())]
        if not values or not all(isinstance(value, int | np.integer) for value in values):
            continue
        # Use the exact integer if it rounds to the float64 extreme. Otherwise that extreme comes from earlier rows
        # without recorded limits, whose values are below 2**53 and therefore exact.
        low = transformer.statistics.minimums[index]
        high = transformer.statistics.maximums[index]
        features[index] = replace(
            features[index],
            low=int(min(values) if float(min(values)) == low else low),
            high=int(max(values) if float(max(values)) == high else high),
        )
    return replace(origin, features=features)


def get_integer_limits(origin: SourceSchema | None) -> IntegerLimits:
    """Return the limits that `record_integer_limits` stored in `origin`."""
    if origin is None:
        return {}
    limits: IntegerLimits = {}
    for column in origin.features:
        if isinstance(column.low, int) and isinstance(column.high, int):
            limits[column.name] = (column.low, column.high)
    return limits


def round_to_integers(means: NDArray, dtype: DType, limits: tuple[int, int] | None) -> NDArray | list[int]:
    """Round `means` to integers within `limits`, and then within the range of `dtype` if that is an integer type."""
    all_limits = [] if limits is None else [limits]
    if dtype.is_integer():
        # narwhals gives the width only in the class name, such as "UInt16".
        bit_count = int(type(dtype).__name__.rpartition("Int")[2])
        minimum = 0 if dtype.is_unsigned_integer() else -(2 ** (bit_count - 1))
        all_limits.append((minimum, minimum + 2**bit_count - 1))

    rounded = np.rint(means)
    if limits is None and np.abs(rounded).max(initial=0) < MAX_EXACT_INTEGER:
        for low, high in all_limits:
            rounded = rounded.clip(float(low), float(high))
        return rounded.astype(np.int64)
    integers = [int(value) for value in rounded]
    for low, high in all_limits:
        integers = [min(max(value, low), high) for value in integers]
    return integers


def round_to_decimals(means: NDArray, dtype: nw.Decimal) -> list[Decimal]:
    """Round `means` to the scale of `dtype`, within the range that its precision allows."""
    context = Context(prec=MAX_PREC)
    max_coefficient = 10**dtype.precision - 1
    decimals = []
    for mean in means.tolist():
        # A decimal is `coefficient * 10**-scale`. Converting through `repr` reads 0.1 as 0.1, and not as the binary
        # value 0.1000000000000000055...
        coefficient = round(Decimal(repr(mean)).scaleb(dtype.scale, context))
        coefficient = min(max(coefficient, -max_coefficient), max_coefficient)
        decimals.append(Decimal(coefficient).scaleb(-dtype.scale, context))
    return decimals
