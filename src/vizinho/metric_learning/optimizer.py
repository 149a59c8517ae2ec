"""AdamW (Loshchilov and Hutter, 2019), the optimiser for both feature weights and embeddings."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.jit.vectors import absolute_value, load, square_root, store, where
from vizinho.metric_learning.arrays import FLUSH_THRESHOLD, VECTOR_SIZE, allocate_zeros

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-6


class AdamState(NamedTuple):
    """The moving averages of a gradient and of its square."""

    first_moments: NDArray[np.float32]
    second_moments: NDArray[np.float32]
    #: `ADAM_BETA1` and `ADAM_BETA2` to the power of the step count, for the bias correction.
    beta_powers: NDArray[np.float64]


def make_adam_state(parameter_count: int) -> AdamState:
    """Return the initial state for `parameter_count` parameters, a multiple of `VECTOR_SIZE`."""
    return AdamState(allocate_zeros(parameter_count), allocate_zeros(parameter_count), np.ones(2))


@jit_kernel
def apply_adamw_step(
    parameters: NDArray, gradient: NDArray, state: AdamState, learning_rate: float, weight_decay: float
) -> None:
    """Update `parameters` and `state` in place. `parameters` and `gradient` are C-contiguous float32 arrays."""
    state.beta_powers[0] *= ADAM_BETA1
    state.beta_powers[1] *= ADAM_BETA2
    bias_correction = np.sqrt(1 - state.beta_powers[1]) / (1 - state.beta_powers[0])
    step_size = learning_rate * bias_correction
    decay_factor = 1 - learning_rate * weight_decay

    for start in range(0, parameters.size, VECTOR_SIZE):
        gradients = load(gradient, start, VECTOR_SIZE)
        means = load(state.first_moments, start, VECTOR_SIZE)
        squares = load(state.second_moments, start, VECTOR_SIZE)
        means = means * ADAM_BETA1 + gradients * (1 - ADAM_BETA1)
        squares = squares * ADAM_BETA2 + gradients * gradients * (1 - ADAM_BETA2) + FLUSH_THRESHOLD
        updates = means / (square_root(squares) + ADAM_EPSILON) * step_size
        store(parameters, start, load(parameters, start, VECTOR_SIZE) * decay_factor - updates)
        store(state.first_moments, start, where(absolute_value(means) < FLUSH_THRESHOLD, 0, means))
        store(state.second_moments, start, squares)
