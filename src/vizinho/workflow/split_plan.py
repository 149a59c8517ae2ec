"""The plan by which `auto_fit` assigns rows to test sets: by group, by time, by duplicates or at random."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from vizinho.i18n.formatting import format_repr
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import find_column_index
from vizinho.prediction.metadata import SplitConstraints
from vizinho.workflow.time_axis import TimeAxis


class SplitStrategy(StrEnum):
    """How rows are held out. The values are those of `validation.rule` in the JSON output."""

    ROWS = "rows"
    DUPLICATES = "copies"
    GROUPS = "groups"
    TIME = "time"
    GROUPS_AND_TIME = "groups and time"

    @classmethod
    def from_constraints(cls, constraints: SplitConstraints) -> "SplitStrategy":
        if constraints.groups_are_duplicates:
            return cls.DUPLICATES
        has_groups = constraints.groups is not None
        if constraints.times is not None:
            return cls.GROUPS_AND_TIME if has_groups else cls.TIME
        return cls.GROUPS if has_groups else cls.ROWS


class NewRows(Enum):
    """A kind of row that a user may want to predict, and that the plan's test rows do not represent."""

    #: Rows of groups that are not in the table.
    NEW_GROUPS = auto()
    #: More rows of the table's groups.
    KNOWN_GROUPS = auto()
    #: Rows after the table's last time.
    LATER_TIMES = auto()
    #: Duplicates of the table's rows.
    REPEATED_ROWS = auto()

    @property
    def is_unseen(self) -> bool:
        """Whether such rows resemble the training rows less than the plan's test rows do."""
        return self in (NewRows.NEW_GROUPS, NewRows.LATER_TIMES)


class AlternativeSplit(NamedTuple):
    """A split that estimates the error on `new_rows`. It is reported beside the plan's own estimate."""

    new_rows: NewRows
    #: The column of the groups or times. None for duplicates.
    column_name: str | None
    constraints: SplitConstraints

    @property
    def strategy(self) -> SplitStrategy:
        return SplitStrategy.from_constraints(self.constraints)


class SplitNote(Message):
    """A note on how rows were held out, which is printed with the model and not as a warning."""


@dataclass(frozen=True)
class SplitPlan:
    """The constraints on the splits, and the columns that they come from."""

    constraints: SplitConstraints
    #: Each is None if it does not apply, or if the user passed an array.
    group_column: str | None = None
    time_axis: TimeAxis | None = None
    #: Whether the groups and the times were detected, and not given by the user.
    is_group_detected: bool = False
    is_time_detected: bool = False
    alternatives: Sequence[AlternativeSplit] = ()

    @property
    def column_names(self) -> list[str]:
        """The columns that hold the groups and the times."""
        names = []
        if self.group_column is not None:
            names.append(self.group_column)
        if self.time_axis is not None:
            names += self.time_axis.column_names
        return names

    @property
    def strategy(self) -> SplitStrategy:
        return SplitStrategy.from_constraints(self.constraints)

    @property
    def description(self) -> Message:
        """An explanation of the strategy, with the option that changes it."""
        sentences = []
        if self.constraints.groups is not None:
            sentences.append(self._describe_groups())
        if self.constraints.times is not None:
            sentences.append(self._describe_times())
        if self.constraints.duplicates is not None:
            sentences.append(Message("No row is predicted from its copies."))
        if not sentences:
            return Message(
                "Rows are held out at random. If they come in groups or in time order, give {@groups} or {@time}."
            )
        # Nesting the messages keeps their options, which the command line formats differently.
        description = sentences[0]
        for sentence in sentences[1:]:
            description = Message("{first} {second}", first=description, second=sentence)
        return description

    def to_json(self) -> dict[str, str | list[str] | None]:
        time_columns = None if self.time_axis is None else self.time_axis.column_names
        return {"rule": self.strategy.value, "group": self.group_column, "time": time_columns}

    def _describe_groups(self) -> Message:
        if self.constraints.groups_are_duplicates:
            return Message(
                "Many rows are copies or near-copies of others, so each is held out together with its copies "
                "({@groups=none} takes them as separate)."
            )
        name = Message("group") if self.group_column is None else format_repr(self.group_column)
        reason = ""
        if self.is_group_detected:
            reason = Message(", as it is an id that repeats ({@groups=none} takes them as separate)")
        return Message(
            "The rows of each {name} are held out together{reason}: the error is that on new ones.",
            name=name,
            reason=reason,
        )

    def _describe_times(self) -> Message:
        name: str = Message("the given times")
        if self.time_axis is not None:
            name = Message(" with ").join(map(format_repr, self.time_axis.column_names))
        reason = ""
        if self.is_time_detected:
            reason = Message(", as the table is a series ({@time=none} shuffles them)")
        return Message(
            "Later rows by {name} are predicted from earlier ones, a tenth of the table at a time{reason}.",
            name=name,
            reason=reason,
        )


def is_disabled(option: object, column_names: Collection[str]) -> bool:
    """Return whether the `groups` or `time` option is "none", and no column has that name."""
    return isinstance(option, str) and option.lower() == "none" and option not in column_names


def resolve_column_option(option: object, column_names: list[str], parameter: str) -> str | None:
    """Return the column that the `groups` or `time` option names, or None if it names none."""
    if not isinstance(option, str | int) or is_disabled(option, column_names):
        return None
    return column_names[find_column_index(column_names, option, parameter)]
