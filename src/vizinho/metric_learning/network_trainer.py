"""The training loop of one embedding network."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function, jit_kernel
from vizinho.jit.vectors import load, store
from vizinho.metric_learning.arrays import VECTOR_SIZE, allocate_zeros, fill_zeros, round_up
from vizinho.metric_learning.backpropagation import (
    BackwardBuffers,
    ForwardBuffers,
    Network,
    backpropagate_network,
    compute_embedding_loss,
    make_backward_buffers,
    make_forward_buffers,
    view_as_network,
)
from vizinho.metric_learning.basis import Basis, LookupEncoding, backpropagate_basis, build_lookup_table
from vizinho.metric_learning.batches import (
    EXCLUDED_SQUARED_DISTANCE,
    Batch,
    TrainingRows,
    draw_random_integers,
    make_batch,
    sample_batch,
)
from vizinho.metric_learning.optimizer import AdamState, apply_adamw_step, make_adam_state
from vizinho.preprocessing.network import (
    HIDDEN_SIZE,
    LOOKUP_SIZE,
    OUTPUT_SIZE,
    LookupCoordinates,
    apply_lookup_layer,
    apply_output_layer,
)
from vizinho.preprocessing.sampling import subsample_evenly

# The hyperparameters were chosen on the tuning tables of benchmarks/accuracy.py.
_LEARNING_RATE = 0.015
_WEIGHT_DECAY = 0.1
_GATE_LEARNING_RATE = 0.1
#: The L1 penalty on a gate, in nats of the log-likelihood of all training rows.
_GATE_PENALTY = 5.0
#: Gates are updated multiplicatively, so a gate of 0 could never reopen.
_MIN_GATE = 1e-3
#: Step t enters the averaged network with the weight c / (c + t), which covers about the last 1 / c of the steps.
_AVERAGING_CONSTANT = 8.0

#: A batch is this fraction of the training rows, within the next three limits.
_BATCH_FRACTION = 0.33
_MIN_BATCH_SIZE = 64
_MAX_BATCH_SIZE = 512
_MAX_BATCH_VALUES = 100_000
_MAX_VALIDATION_QUERIES = 1_024
_MAX_VALIDATION_NEIGHBORS = 2_048

#: The dropout rate is interpolated between these rates, at these numbers of training rows.
_DROPOUT_RATES = (0.3, 0.1)
_DROPOUT_ROW_COUNTS = (1_000, 6_000)
#: The standard deviation of the noise that is added to the lookup layer's outputs.
_NOISE_STD = 0.2
#: Dropout masks and noise are read at random offsets from precomputed arrays of this size.
_RANDOM_TABLE_SIZE = 1 << 14
#: A layer's initial weights have the standard deviation gain / sqrt(number of inputs).
_LOOKUP_INIT_GAIN = 1.5
_OUTPUT_INIT_GAIN = 0.5


class _Gates(NamedTuple):
    """One multiplier for each block of the `Basis`. The optimiser works on their logarithms."""

    values: NDArray[np.float32]
    log_gradient: NDArray[np.float32]
    log_updates: NDArray[np.float32]
    optimizer: AdamState


class _Regularizer(NamedTuple):
    """Precomputed random numbers for dropout and noise."""

    keep_probability: float
    #: 0 for a dropped unit, and otherwise 1 / keep_probability.
    dropout_factors: NDArray[np.float32]
    noise: NDArray[np.float32]


class _TrainingState(NamedTuple):
    """What a training step updates. `network` is rebuilt from `parameters` and `gates` at each step."""

    parameters: NDArray[np.float32]
    optimizer: AdamState
    gates: _Gates
    network: Network
    averaged_network: Network
    gradient: Network


class _BatchBuffers(NamedTuple):
    """The current mini-batch, and the buffers of its passes."""

    batch: Batch
    coordinates: LookupCoordinates
    forward: ForwardBuffers
    backward: BackwardBuffers


class NetworkTrainer:
    """Trains one network on `rows.train_indices`, and validates it on `validation_indices`.

    `coordinates` locates all rows, for training and for validation, in the lookup table of `encoding`.
    """

    def __init__(
        self,
        encoding: LookupEncoding,
        coordinates: LookupCoordinates,
        rows: TrainingRows,
        validation_indices: NDArray,
        seed: int,
    ) -> None:
        self.basis = encoding.basis
        self.coordinates = coordinates
        self.rows = rows
        self.step_count = 0
        self.validation_loss = np.inf
        self._rng = np.random.default_rng(seed)
        self.state = self._initialize_state(encoding)
        self._regularizer = self._make_regularizer()

        feature_count = len(encoding.layout.feature_indices)
        batch_size = int(len(rows.train_indices) * _BATCH_FRACTION)
        batch_size = min(batch_size, _MAX_BATCH_SIZE, _MAX_BATCH_VALUES // feature_count)
        batch_indices = rows.train_indices[: max(_MIN_BATCH_SIZE, batch_size)]
        batch = make_batch(rows, batch_indices)
        self.buffers = _BatchBuffers(
            batch, coordinates.take(batch_indices), make_forward_buffers(batch), make_backward_buffers(batch)
        )

        # The validation batch has held-out rows as queries, followed by training rows as their neighbours.
        query_indices = subsample_evenly(validation_indices, _MAX_VALIDATION_QUERIES)
        neighbor_indices = subsample_evenly(rows.train_indices, _MAX_VALIDATION_NEIGHBORS)
        indices = np.append(query_indices, neighbor_indices)
        self._validation_query_count = len(query_indices)
        self._validation_coordinates = coordinates.take(indices)
        self._validation_batch = make_batch(rows, indices)
        self._validation_batch.distance_penalties[: len(query_indices)] = EXCLUDED_SQUARED_DISTANCE
        self._validation_batch.loss_weights[len(query_indices) :] = 0
        self._validation_targets = self._validation_batch.target_values.copy()
        self._validation_buffers = make_forward_buffers(self._validation_batch)

    def train_until(self, step_count: int) -> None:
        """Train until `step_count` steps are done in total, and update `validation_loss`."""
        batch_size = len(self.buffers.coordinates.indices)
        random_integers = draw_random_integers(self._rng, step_count - self.step_count, batch_size)
        _run_training_steps(
            self.state,
            self.basis,
            self.rows,
            self.coordinates,
            self.buffers,
            self._regularizer,
            self.step_count,
            random_integers,
        )
        self.step_count = step_count
        self.validation_loss = self._compute_validation_loss()

    def copy_averaged_network(self) -> Network:
        """Return a snapshot of the moving average of the network's weights."""
        return view_as_network(self.state.averaged_network.lookup_table.copy(), self.rows.target_count)

    def _compute_validation_loss(self) -> float:
        network = self.state.averaged_network
        batch = self._validation_batch
        forward = self._validation_buffers
        batch.target_values[:] = self._validation_targets  # The previous call left residuals there.
        apply_lookup_layer(network.lookup_table, self._validation_coordinates, forward.activations)
        apply_output_layer(network.output_weights, forward.activations, forward.points)
        return compute_embedding_loss(
            network, batch, self._validation_query_count, forward, self.buffers.backward, False
        )

    def _initialize_state(self, encoding: LookupEncoding) -> _TrainingState:
        feature_count = len(encoding.layout.feature_indices)
        is_random = encoding.is_randomly_initialized

        def make_zero_network() -> Network:
            return view_as_network(allocate_zeros(len(is_random), LOOKUP_SIZE), self.rows.target_count)

        initial = make_zero_network()
        lookup_std = _LOOKUP_INIT_GAIN / feature_count**0.5
        initial.lookup_table[is_random] = self._draw_uniform(lookup_std, int(is_random.sum()), LOOKUP_SIZE)
        output_std = _OUTPUT_INIT_GAIN / HIDDEN_SIZE**0.5
        initial.output_weights[:] = self._draw_uniform(output_std, HIDDEN_SIZE, OUTPUT_SIZE)

        block_count = 1 + feature_count
        padded_count = round_up(block_count)
        gates = _Gates(
            values=np.ones(block_count, np.float32),
            log_gradient=allocate_zeros(padded_count),
            log_updates=allocate_zeros(padded_count),
            optimizer=make_adam_state(padded_count),
        )
        return _TrainingState(
            parameters=initial.lookup_table,
            optimizer=make_adam_state(initial.lookup_table.size),
            gates=gates,
            network=make_zero_network(),
            averaged_network=make_zero_network(),
            gradient=make_zero_network(),
        )

    def _make_regularizer(self) -> _Regularizer:
        dropout_rate = np.interp(len(self.rows.train_indices), _DROPOUT_ROW_COUNTS, _DROPOUT_RATES)
        keep_probability = 1 - round(float(dropout_rate), 3)
        is_kept = self._rng.random(_RANDOM_TABLE_SIZE) < keep_probability
        dropout_factors = (is_kept / keep_probability).astype(np.float32)
        noise = self._draw_uniform(_NOISE_STD, _RANDOM_TABLE_SIZE)
        return _Regularizer(keep_probability, dropout_factors, noise)

    def _draw_uniform(self, std: float, *shape: int) -> NDArray[np.float32]:
        """Draw uniform random numbers with mean 0 and standard deviation `std`."""
        interval_length = 12**0.5 * std
        return ((self._rng.random(shape) - 0.5) * interval_length).astype(np.float32)


@jit_kernel
def _run_training_steps(
    state: _TrainingState,
    basis: Basis,
    rows: TrainingRows,
    coordinates: LookupCoordinates,
    buffers: _BatchBuffers,
    regularizer: _Regularizer,
    first_step: int,
    random_integers: NDArray,
) -> None:
    """Take one step for each row of `random_integers`, of shape (steps, batch size).

    Many steps run in one kernel call, so that the threads of different networks do not contend for the GIL.
    """
    network = state.network
    gates = state.gates
    gradient = state.gradient
    batch, batch_coordinates, forward, backward = buffers
    batch_size = random_integers.shape[1]
    target_count = len(batch.target_values)
    needs_gradient = np.bool_(True)  # A literal would compile a second copy of the loss.

    for step in range(len(random_integers)):
        build_lookup_table(basis, state.parameters, gates.values, network.lookup_table)
        averaging_weight = _AVERAGING_CONSTANT / (_AVERAGING_CONSTANT + first_step + step)
        _update_moving_average(state.averaged_network.lookup_table, network.lookup_table, averaging_weight)

        sample_batch(rows, random_integers[step], batch)
        _gather_coordinates(coordinates, rows.train_indices, batch_coordinates)
        apply_lookup_layer(network.lookup_table, batch_coordinates, forward.activations)
        _apply_noise_and_dropout(forward.activations, regularizer, random_integers[step])
        apply_output_layer(network.output_weights, forward.activations, forward.points)
        loss = compute_embedding_loss(network, batch, batch_size, forward, backward, needs_gradient)

        backpropagate_network(
            network, batch_coordinates, batch, forward, backward, regularizer.keep_probability, gradient
        )
        backpropagate_basis(
            basis, network.lookup_table, gates.values, gradient.lookup_table, gates.log_gradient
        )
        apply_adamw_step(
            state.parameters, gradient.lookup_table, state.optimizer, _LEARNING_RATE, _WEIGHT_DECAY
        )
        fill_zeros(gradient.lookup_table)

        # The batch loss that equals one nat for each of its rows. Regression assumes Gaussian errors.
        loss_per_nat = 2 * loss / target_count if target_count else batch_size
        _update_gates(gates, _GATE_PENALTY * loss_per_nat / len(rows.train_indices))


@jit_function
def _update_moving_average(average: NDArray, latest: NDArray, weight: float) -> None:
    for start in range(0, average.size, VECTOR_SIZE):
        previous = load(average, start, VECTOR_SIZE)
        store(average, start, previous * (1 - weight) + load(latest, start, VECTOR_SIZE) * weight)


@jit_function
def _gather_coordinates(coordinates: LookupCoordinates, indices: NDArray, out: LookupCoordinates) -> None:
    """Fill `out` with the coordinates of the rows at the start of `indices`."""
    for position in range(len(out.indices)):
        for feature in range(out.indices.shape[1]):
            out.indices[position, feature] = coordinates.indices[indices[position], feature]
            out.fractions[position, feature] = coordinates.fractions[indices[position], feature]


@jit_function
def _apply_noise_and_dropout(
    activations: NDArray, regularizer: _Regularizer, random_integers: NDArray
) -> None:
    """Add noise to all outputs of the lookup layer, and apply dropout to the hidden units."""
    for row in range(len(random_integers)):
        offset = random_integers[row] % (len(regularizer.noise) - LOOKUP_SIZE)
        for unit in range(0, LOOKUP_SIZE, VECTOR_SIZE):
            values = load(activations[row], unit, VECTOR_SIZE)
            values += load(regularizer.noise, offset + unit, VECTOR_SIZE)
            if unit < HIDDEN_SIZE:
                values *= load(regularizer.dropout_factors, offset + unit, VECTOR_SIZE)
            store(activations[row], unit, values)


@jit_function
def _update_gates(gates: _Gates, l1_penalty: float) -> None:
    """Take an optimiser step on the logarithms of the gates."""
    for block in range(len(gates.values)):
        gates.log_gradient[block] += l1_penalty * gates.values[block]
    fill_zeros(gates.log_updates)
    apply_adamw_step(gates.log_updates, gates.log_gradient, gates.optimizer, _GATE_LEARNING_RATE, 0.0)
    # Block 0 holds the bias and the output layer, and is not gated. 1 + x approximates exp(x).
    for block in range(1, len(gates.values)):
        gates.values[block] = max(gates.values[block] * (1 + gates.log_updates[block]), _MIN_GATE)
