"""`FitResult`: the model that `auto_fit` selected, with its evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from vizinho.estimators.supervised import KNNEstimator
from vizinho.estimators.tuning import TuningResult
from vizinho.files.atomic import atomic_write
from vizinho.files.column import ColumnKind
from vizinho.i18n.formatting import format_label
from vizinho.i18n.messages import Message, ParameterFormatter, format_keyword
from vizinho.report.display import Displayable, get_summary
from vizinho.report.summaries import ColumnSummary, DatasetSummary, FitSummary, SearchSummary
from vizinho.validation.evaluation import Evaluation
from vizinho.workflow.alternatives import AlternativeEstimate
from vizinho.workflow.candidates import get_distance_family
from vizinho.workflow.preparation import ColumnRole, ColumnUsage, PreparedDataset
from vizinho.workflow.split_plan import SplitNote, SplitStrategy

#: File extensions that suggest another format than HTML.
_NON_HTML_SUFFIXES = frozenset(
    ".pdf .doc .docx .odt .rtf .ppt .pptx .odp .xls .xlsx .ods .csv .json .md .png .jpg .jpeg .svg".split()  # noqa: SIM905
)
#: The estimator parameters that the JSON includes only if they are set.
_OPTIONAL_PARAMS = ("missing", "cycles", "scoring", "costs", "threshold")


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(Displayable[FitSummary]):
    """The model that `auto_fit` selected, with its estimated error.

    It prints as `vizinho fit` does, and displays as tables in a notebook.

    Attributes
    ----------
    model : KNNClassifier or KNNRegressor
        The selected estimator, fitted on all rows. It accepts tables like `X`, with or without the columns that
        were excluded.
    evaluation : ClassEvaluation, ValueEvaluation or None
        The metrics on rows that were used neither to select nor to fit the model that predicted them. None if there
        were too few rows to hold any out.
    tuning : TuningResult or None
        The search that selected the model's `n_neighbors`. None if the options left nothing to select.
    notes : list of str
        Warnings about the data and the error estimate, such as target leakage.
    candidates : dict of str to float, or None
        If learned distances were compared with the plain one, the held-out mean squared loss of each that was not
        stopped early. The keys are "plain", "learned weights" and "embedding".
    alternatives : list of AlternativeEstimate
        The errors on other kinds of new rows, such as those of new groups, where the table does not show which kind
        will be predicted. Each has an `evaluation`, and a sentence in `notes`.

    Examples
    --------
    >>> from vizinho import auto_fit
    >>> X = [[x % 10 + 0.5, x % 3] for x in range(30)]
    >>> y = [x % 10 > 4 for x in range(30)]
    >>> result = auto_fit(X, y, n_neighbors=3)
    >>> result.evaluation.rows
    30
    >>> result.to_json()["params"]["n_neighbors"]
    3
    """

    model: KNNEstimator
    evaluation: Evaluation | None
    tuning: TuningResult | None
    notes: list[str]
    candidates: dict[str, float] | None
    alternatives: list[AlternativeEstimate]
    # Every setting that the final search scored, over all candidate distances.
    _searched_params: Sequence[Mapping[str, object]]
    # The training table, without its rows.
    _dataset: PreparedDataset
    _input_paths: Sequence[str]

    @property
    def cautions(self) -> list[str]:
        """The `notes`, except those on how rows were held out, which are printed with the model and its error."""
        return [note for note in self.notes if not isinstance(note, SplitNote)]

    def to_json(self) -> dict[str, Any]:
        """Return the result as `vizinho fit --json` prints it.

        Returns
        -------
        dict
            The columns, the selected parameters, the metrics of `evaluation` and the warnings.
        """
        dataset = self._dataset
        search = self._summarize_search()
        record = {
            "task": dataset.task,
            "target": dataset.target.name,
            "training_rows": dataset.row_count,
            "encoding": dataset.source_encoding,
            "columns": dataset.columns_to_json(),
            "leaks": [leak.columns for leak in dataset.leaks],
            "validation": dataset.split_plan.to_json(),
            "params": _params_to_json(self.model),
            "settings_tried": 1 if search is None else search.setting_count,
        }
        if prior_share := self.model.fitted_.voting_params.prior_share:
            record["prior_share"] = prior_share
        if self.candidates:
            record["candidates"] = self.candidates
        if self._has_feature_weights:
            transformer = self.model.fitted_.transformer
            weights = zip(transformer.schema.feature_names, transformer.weights.tolist(), strict=True)
            record["feature_weights"] = dict(weights)
        if (condensation := self.model.condensation_) is not None:
            record["condensation"] = {
                "rows_before": condensation.rows_before,
                "rows_after": condensation.rows_after,
                "error_before": condensation.error_before,
                "error_after": condensation.error_after,
                "held_out": condensation.held_out,
            }
        estimate = None if self.evaluation is None else self.evaluation.estimate
        record["estimate"] = None if estimate is None else str(estimate)
        if self.evaluation is not None:
            record |= self.evaluation.to_json()
        record["alternatives"] = [alternative.to_json() for alternative in self.alternatives]
        record["warnings"] = self.notes
        return record

    def report(self, path: str | PathLike[str]) -> None:
        """Write the HTML report. It opens offline, and contains some of the training rows.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced atomically.

        Raises
        ------
        ValueError
            If the extension of `path` is that of another format, such as ".pdf".
        """
        check_report_path(path)
        html = self.page()
        with atomic_write(Path(path).expanduser()) as file:
            file.write(html.encode())

    def page(self, spell: ParameterFormatter = format_keyword) -> str:
        """Return the HTML report that `report` writes.

        Parameters
        ----------
        spell : callable, optional
            Formats a parameter that a warning mentions, given a named tuple of its `name` and `value`. By default
            it is written as a Python keyword argument.

        Returns
        -------
        str
            A complete HTML document, to be saved as UTF-8.
        """
        from vizinho.report.page import render_fit_page  # Imports Matplotlib.

        return render_fit_page(self._summarize(), spell)

    @property
    def _has_feature_weights(self) -> bool:
        return (
            self.model.feature_weights is not None or self.model.fitted_.transformer.weights_are_importances
        )

    def _summarize(self) -> FitSummary:
        dataset = self._dataset
        return FitSummary(
            dataset=self._summarize_dataset(),
            model=self.model,
            cycles=self.model.cycles or {},
            has_feature_weights=self._has_feature_weights,
            tuning=self.tuning,
            search=self._summarize_search(),
            candidate_losses=self.candidates or {},
            selected_candidate=get_distance_family(self.model.fitted_.fit_params.distance),
            evaluation=None if self.evaluation is None else get_summary(self.evaluation),
            alternative_errors=self._describe_alternatives(),
            warnings=self.cautions,
            leak_warnings=[leak.format_warning(dataset.target.name) for leak in dataset.leaks],
            input_warnings=dataset.notes,
            input_paths=self._input_paths,
        )

    def _describe_alternatives(self) -> list[str]:
        if self.evaluation is None:
            return []
        return [alternative.make_note(self.evaluation) for alternative in self.alternatives]

    def _summarize_search(self) -> SearchSummary | None:
        if self.tuning is None:
            return None
        return SearchSummary.from_params(self._searched_params, self.model.scoring)

    def _summarize_dataset(self) -> DatasetSummary:
        dataset = self._dataset
        source_schema = self.model.origin_
        usages = dataset.summarize_columns()
        columns = [
            ColumnSummary(
                name=usage.name,
                kind=usage.kind,
                description=usage.description,
                missing_count=usage.missing_count,
                is_target=usage.role is ColumnRole.TARGET,
                exclusion_reason=usage.exclusion_reason,
            )
            for usage in usages
        ]
        return DatasetSummary(
            source_name=dataset.source_name,
            row_count=dataset.row_count,
            feature_count=len(dataset.missing_counts),
            columns=columns,
            has_overridable_exclusions=any(_is_overridable(usage) for usage in usages),
            target_name=dataset.target.name,
            # A unit such as % was divided out when the column was read.
            target_unit=None if dataset.target.power else dataset.target.unit,
            is_task_ambiguous=dataset.is_task_ambiguous,
            split_description=dataset.split_plan.description,
            has_independent_rows=dataset.split_plan.strategy is SplitStrategy.ROWS,
            row_numbers=None if source_schema is None else source_schema.row_numbers,
        )


def check_report_path(path: str | PathLike[str]) -> None:
    """Raise ValueError if the extension of `path` is that of another format than HTML."""
    if Path(path).suffix.lower() in _NON_HTML_SUFFIXES:
        raise ValueError(
            Message(
                "{name}: the report is a web page, so end its name in .html. For a PDF, open it in a browser "
                "and print it.",
                name=str(path),
            )
        )


def _is_overridable(usage: ColumnUsage) -> bool:
    """Return whether the column is excluded, and `keep` can include it."""
    if usage.exclusion_reason is None or usage.kind == ColumnKind.INDEX:
        return False
    return usage.exclusion_reason.is_overridable


def _params_to_json(model: KNNEstimator) -> dict[str, object]:
    """Return the parameters of `model`, with "auto" and metric aliases resolved."""
    params: dict[str, object] = {
        "n_neighbors": model.n_neighbors_,
        "weights": model.fitted_.voting_params.weighting,
        "metric": model.fitted_.transformer.metric_spec.name,
        "p": model.p,
        "scale": model.fitted_.fit_params.distance.scale,
        "n_components": model.n_components,
    }
    if model.fitted_.fit_params.has_prior_vote:
        params["prior_vote"] = True
    for name in _OPTIONAL_PARAMS:
        value = getattr(model, name, None)  # A regressor has no `costs` or `threshold`.
        if value is not None:
            params[name] = _stringify_keys(value)
    if getattr(model, "time", None) is not None:
        params |= {name: getattr(model, name) for name in ("time", "trend")}
    return params


def _stringify_keys(value: object) -> object:
    """Return `value` with the keys of all nested mappings as strings, as JSON requires."""
    if not isinstance(value, Mapping):
        return value
    result = {}
    for key, item in value.items():
        text = " ".join(key) if isinstance(key, tuple) else format_label(key)
        result[text] = _stringify_keys(item)
    return result
