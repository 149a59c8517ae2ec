"""The interface of conformal prediction, which `ClassSetPredictor` and `IntervalPredictor` implement.

A prediction region is a set of classes, or an interval for each numeric target. It contains every value whose
nonconformity score is at most a threshold. `vizinho.prediction.conformal` computes the thresholds.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.weighting import VotingParams
from vizinho.search.tie_groups import SparseVotes


class RegionPredictor(ABC):
    """Computes nonconformity scores and prediction regions for a batch of queries.

    `params` are the model's voting parameters, which give the prediction. `nonconformity_params` describe a uniform
    vote of `max(k, MIN_NEIGHBOR_COUNT)` neighbours, which gives the local statistics that the scores also depend on.
    """

    MIN_NEIGHBOR_COUNT: ClassVar[int]

    def make_votes(self) -> SparseVotes | None:
        """Return the training rows' votes that the scores need, or None if the model's own votes suffice."""
        return None

    @abstractmethod
    def compute_nonconformity(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        y_true: NDArray,
    ) -> NDArray[np.float64]:
        """Compute the nonconformity scores of the encoded `y_true`, of shape (queries, targets)."""

    @abstractmethod
    def predict_regions(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        thresholds: NDArray,
    ) -> NDArray:
        """Return each query's region of the values whose nonconformity is at most `thresholds`."""

    @abstractmethod
    def allocate_regions(self, query_count: int) -> NDArray:
        """Return an uninitialised array for the results of `predict_regions`."""
