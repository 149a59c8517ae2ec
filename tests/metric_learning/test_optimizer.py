"""The AdamW kernel against the textbook update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vizinho.metric_learning.optimizer import apply_adamw_step, make_adam_state


@pytest.mark.parametrize("weight_decay", [0.0, 0.5])
def test_steps_match_reference_adamw(weight_decay):
    rng = np.random.default_rng(0)
    learning_rate = 0.05
    parameters = rng.normal(size=96).astype(np.float32)
    state = make_adam_state(96)
    expected = parameters.astype(np.float64)
    first_moments = np.zeros(96)
    second_moments = np.zeros(96)

    for step in range(1, 20):
        gradient = rng.normal(scale=100, size=96).astype(np.float32)
        apply_adamw_step(parameters, gradient, state, learning_rate, weight_decay)

        first_moments = 0.9 * first_moments + 0.1 * gradient
        second_moments = 0.99 * second_moments + 0.01 * gradient**2
        update = first_moments / (1 - 0.9**step) / np.sqrt(second_moments / (1 - 0.99**step))
        expected -= learning_rate * (update + weight_decay * expected)
        assert_allclose(parameters, expected, atol=1e-5)
