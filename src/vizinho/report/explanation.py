"""`Explanation`: the neighbors behind a model's predictions."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.prediction.neighbor_votes import find_neighbor_votes
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.schema import DEFAULT_MODEL_NAME
from vizinho.preprocessing.tables import InputTable, get_pandas_index
from vizinho.report.explanation_data import ExplanationData, NamedColumn
from vizinho.report.explanation_frames import (
    Backend,
    BackendName,
    NativeFrame,
    make_comparables_frame,
    make_votes_frame,
)
from vizinho.report.explanation_layout import make_explanation_view
from vizinho.report.explanation_tables import ExplanationView
from vizinho.report.terminal import render_plain_text
from vizinho.search.searcher import Queries


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The neighbors of each query, with their shares of the vote and each column's share of their distances.

    The `explain` method of an estimator returns it. Print it, display it in a notebook, or call `to_frame`.
    `len`, iteration and indexing with an integer, a slice or a list of integers operate on the queries.

    Attributes
    ----------
    predictions : ndarray of shape (n_queries,) or (n_queries, n_targets)
        What `predict` returns for the queries.
    queries : ndarray of shape (n_queries,)
        The index of each query in `X`, or in the training table for `explain(None)`.
    left_out : ndarray of shape (n_queries,) or None
        For `explain(None)`, the index of each query among the model's rows. Otherwise None.

    See Also
    --------
    vizinho.report.plots.plot_neighbors : Plot one query among its neighbors.

    Examples
    --------
    >>> from vizinho import KNNClassifier
    >>> model = KNNClassifier(2).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> explanation = model.explain([[2], [7]])
    >>> explanation.predictions.tolist()
    ['a', 'b']
    >>> explanation[0].to_frame().select("row", "label", "vote_share").rows()
    [(1, 'a', 0.5), (0, 'a', 0.5)]
    """

    _data: ExplanationData
    _backend: Backend = "polars"
    _max_neighbors: int | None = None

    @property
    def predictions(self) -> NDArray:
        return self._data.predictions

    @property
    def queries(self) -> NDArray:
        return self._data.query_numbers

    @property
    def left_out(self) -> NDArray[np.intp] | None:
        return self._data.input_indices

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: int | slice | Sequence[int] | NDArray) -> Self:
        query_indices = np.atleast_1d(np.arange(len(self))[key])
        return replace(self, _data=self._data.take(query_indices))

    def relabel(
        self,
        *,
        target: str | None = None,
        queries: Sequence[int] | NDArray | None = None,
        rows: Sequence[int] | NDArray | None = None,
    ) -> Self:
        """Return a copy with another name for the target, or other numbers for the queries and training rows.

        Parameters
        ----------
        target : str, optional
            The name of the target.
        queries : array-like of shape (n_queries,), optional
            The number of each query. For `explain(None)`, the default follows `rows`.
        rows : array-like of shape (n_samples_fit,), optional
            The number of each training row, such as `range(2, n + 2)` for the lines of a file with a header.

        Returns
        -------
        Explanation
            The relabeled copy.

        Raises
        ------
        ValueError
            If `queries` or `rows` has the wrong length.
        """
        data = self._data
        if target is not None:
            data = replace(data, target_name=target)
        if rows is not None:
            _check_length("rows", rows, data.predictor.neighbors.input_row_count)
            row_numbers = np.asarray(rows)
            data = replace(data, row_numbers=row_numbers)
            if data.input_indices is not None:
                data = replace(data, query_numbers=row_numbers[data.input_indices])
        if queries is not None:
            _check_length("queries", queries, len(data))
            data = replace(data, query_numbers=np.asarray(queries))
        return replace(self, _data=data)

    def with_ids(self, name: str, rows: NDArray | None, queries: NDArray | None = None) -> Self:
        """Return a copy that shows an id next to the number of each training row and query.

        Parameters
        ----------
        name : str
            The name of the id column.
        rows : ndarray of shape (n_samples_fit,) or None
            The id of each training row. None leaves those unchanged.
        queries : ndarray of shape (n_queries,), optional
            The id of each query. For `explain(None)`, the default follows `rows`.

        Returns
        -------
        Explanation
            The copy with ids.

        Raises
        ------
        ValueError
            If `rows` has the wrong shape.
        """
        data = self._data
        if rows is not None:
            row_count = data.predictor.neighbors.input_row_count
            if rows.shape != (row_count,):
                raise ValueError(
                    Message("There must be one id for each of {row_count:,} rows.", row_count=row_count)
                )
            data = replace(data, row_ids=NamedColumn(name, rows))
            if queries is None and data.input_indices is not None:
                queries = rows[data.input_indices]
        if queries is not None:
            data = replace(data, query_ids=NamedColumn(name, queries))
        return replace(self, _data=data)

    def head(self, neighbors: int) -> Self:
        """Return a copy that displays a limited number of neighbors per query. `to_frame` is not affected.

        Parameters
        ----------
        neighbors : int
            The maximum number of neighbors to display.

        Returns
        -------
        Explanation
            The copy.
        """
        return replace(self, _max_neighbors=neighbors)

    def to_frame(self, backend: BackendName | None = None) -> NativeFrame:
        """Return a table with one row for each neighbor of each query.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the table. By default that of `X`, or polars if `X` is an array or None.

        Returns
        -------
        DataFrame or pyarrow.Table
            The columns are `query`, `row`, `count`, the target, `distance`, `vote_share`, the predictors, and
            `<predictor>_share`. A regressor with a learned distance adds `adjustment` after the target. Ids, or the
            labels of a pandas index, come last. In a very large tie, a table row with a null `row` stands for `count`
            training rows. A classifier with a prior vote adds a table row for each class, with a null `row`, and the
            column `prior` marks those.
        """
        return make_votes_frame(self._data, backend or self._backend)

    def comparables(self, top: int, backend: BackendName | None = None, threads: int = 1) -> NativeFrame:
        """Return a table of the nearest training rows of each query, whether or not they voted.

        Parameters
        ----------
        top : int
            The number of training rows per query.
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the table, as in `to_frame`.
        threads : int, default=1
            The number of threads for the search.

        Returns
        -------
        DataFrame or pyarrow.Table
            The columns are `query`, `prediction`, `rank`, `row`, the target, `distance`, `vote_share` and the
            predictors. Ids, if there are any, follow `query` and `row`. A query with no observed predictor has one
            table row, with a null `row`. A prior vote adds table rows and a column, as in `to_frame`.
        """
        return make_comparables_frame(self._data, top, backend or self._backend, threads)

    def __rich__(self) -> ExplanationView:
        return make_explanation_view(self._data, self._max_neighbors)

    def __repr__(self) -> str:
        return render_plain_text(self)

    def _repr_html_(self) -> str:
        return self.__rich__().render_html()


def get_explanation_data(explanation: Explanation) -> ExplanationData:
    """Return the data behind `explanation`, which is not part of its public API."""
    return explanation._data  # noqa: SLF001


def explain(
    predictor: Predictor,
    X: TableLike | None,
    thread_count: int,
    model_name: str = DEFAULT_MODEL_NAME,
    *,
    quiet: bool = False,
) -> Explanation:
    """Explain the predictions for `X`, or for each training row from the other rows if `X` is None.

    `model_name` appears in error messages, and `quiet` suppresses the warnings about `X`.
    """
    predictor.require_single_output("explain")
    predictor.neighbors.require_dense_rows("explain")
    queries = predictor.make_queries(X, thread_count, model_name, quiet=quiet)
    if X is None:
        X_input_encoded = predictor.neighbors.X_input_encoded
        return _explain_queries(
            predictor, queries, X_input_encoded, thread_count, input_indices=np.arange(len(X_input_encoded))
        )

    X_encoded, unseen_categories = predictor.transformer.schema.encode_with_unseen(InputTable(X))
    explanation = _explain_queries(
        predictor, queries, X_encoded, thread_count, unseen_categories=unseen_categories
    )
    index = get_pandas_index(X)
    if index is not None:
        explanation = explanation.with_ids(str(index.name or "index"), None, index.to_numpy())
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        explanation = replace(explanation, _backend=frame.implementation)
    return explanation


def explain_training_rows(predictor: Predictor, queries: Queries, thread_count: int) -> Explanation:
    """Explain the leave-one-out `queries` of some training rows."""
    assert queries.excluded_indices is not None
    X_encoded = predictor.neighbors.X_encoded[queries.excluded_indices]
    input_indices = predictor.neighbors.to_input_indices(queries.excluded_indices)
    return _explain_queries(predictor, queries, X_encoded, thread_count, input_indices=input_indices)


def _explain_queries(
    predictor: Predictor,
    queries: Queries,
    X_encoded: NDArray,
    thread_count: int,
    *,
    unseen_categories: NDArray[np.object_] | None = None,
    input_indices: NDArray[np.intp] | None = None,
) -> Explanation:
    data = ExplanationData(
        predictor=predictor,
        predictions=predictor.predict(queries, thread_count),
        query_numbers=np.arange(len(queries)) if input_indices is None else input_indices,
        X_encoded=X_encoded,
        votes=find_neighbor_votes(predictor, queries, thread_count),
        excluded_indices=queries.excluded_indices,
        input_indices=input_indices,
        unseen_categories=np.full(len(queries), None) if unseen_categories is None else unseen_categories,
    )
    if predictor.condensation is None:
        return Explanation(data)
    # A condensed model numbers its rows as in the full table.
    return Explanation(data).relabel(rows=predictor.condensation.rows)


def _check_length(name: str, numbers: Sized, expected_count: int) -> None:
    if len(numbers) != expected_count:
        raise ValueError(
            Message(
                "{name} must have {expected_count:,} numbers, but has {actual_count:,}.",
                name=name,
                expected_count=expected_count,
                actual_count=len(numbers),
            )
        )
