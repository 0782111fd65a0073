"""A whole sequence through cuDNN's network, and the gradients back through it."""

from collections.abc import Iterator

import numpy as np

from warmstart._core.arrays import Array
from warmstart.rnn._arrangement import State, activation, sigmoid
from warmstart.rnn._cudnn import cudnn_step, gate_terms, gate_views
from warmstart.rnn._shape import RnnShape

Reserve = dict[tuple[int, int], tuple[Array, State]]
"""For each unit and time, the input and the state before that step."""


def _times(network: RnnShape, unit: int, steps: int) -> range:
    return range(steps)[:: -1 if network.place(unit)[1] else 1]


def _layers(network: RnnShape) -> Iterator[range]:
    count = network.directions
    return (network.units[first : first + count] for first in network.units[::count])


def run_forward(
    network: RnnShape, buffer: Array, sequence: Array, states: State, reserve: Reserve | None = None
) -> Array:
    """The output. `states` are changed from the initial into the final ones."""
    (steps, batch, _), (h, c) = sequence.shape, states
    for units in _layers(network):
        output = np.empty((steps, batch, len(units), network.num_units), buffer.dtype)
        for side, unit in enumerate(units):
            for time in _times(network, unit, steps):
                state = h[unit].copy(), c[unit].copy()
                if reserve is not None:
                    reserve[unit, time] = sequence[time], state
                h[unit], c[unit] = cudnn_step(buffer, network, unit, sequence[time], state)
                output[time, :, side] = h[unit]
        sequence = output.reshape(steps, batch, len(units) * network.num_units)
    return sequence


def run_backward(
    network: RnnShape, buffer: Array, reserve: Reserve, d_output: Array, d_states: State
) -> tuple[Array, Array]:
    """The gradients of the input and the buffer. `d_states` become the initial states' own."""
    (steps, batch, _), (d_h, d_c) = d_output.shape, d_states
    d_buffer = np.zeros_like(buffer)
    for units in reversed([*_layers(network)]):
        d_input = np.zeros((steps, batch, network.input_width(units[0])), buffer.dtype)
        for unit, d_own in zip(units, np.split(d_output, len(units), axis=2), strict=True):
            gates, d_gates = (gate_views(flat, network, unit) for flat in (buffer, d_buffer))
            for time in reversed(_times(network, unit, steps)):
                x, state = reserve[unit, time]
                terms = gate_terms(buffer, network, unit, x, state[0])
                d_after = d_h[unit] + d_own[time], d_c[unit]
                d_terms, (d_h[unit], d_c[unit]) = _cell(network.rnn_mode, terms, state, d_after)
                for gate, (d_from_x, d_from_h) in enumerate(d_terms):
                    if network.skips_input(unit):
                        d_input[time] += d_from_x
                    else:
                        d_input[time] += d_from_x @ gates.input_weights[gate]
                        d_gates.input_weights[gate] += d_from_x.T @ x
                    d_h[unit] += d_from_h @ gates.recurrent_weights[gate]
                    d_gates.recurrent_weights[gate] += d_from_h.T @ state[0]
                    d_gates.input_biases[gate] += d_from_x.sum(0)
                    d_gates.recurrent_biases[gate] += d_from_h.sum(0)
        d_output = d_input
    return d_output, d_buffer


def _cell(
    mode: str, terms: list[Array], state: State, d_after: State
) -> tuple[list[tuple[Array, Array]], State]:
    """The gradients of each gate's two terms, and of the state as far as it bypasses the gates."""
    (h, c), (d_h, d_c) = state, d_after
    if mode == "lstm":
        xi, xf, xc, xo, hi, hf, hc, ho = terms
        i, f, new, o = sigmoid(xi + hi), sigmoid(xf + hf), np.tanh(xc + hc), sigmoid(xo + ho)
        shown = np.tanh(f * c + i * new)
        d_c = d_c + d_h * o * (1 - shown**2)
        d_i, d_f = d_c * new * i * (1 - i), d_c * c * f * (1 - f)
        d_new, d_o = d_c * i * (1 - new**2), d_h * shown * o * (1 - o)
        return [(d, d) for d in (d_i, d_f, d_new, d_o)], (np.zeros_like(h), d_c * f)
    if mode == "gru":
        xr, xz, xn, hr, hz, hn = terms
        reset, update = sigmoid(xr + hr), sigmoid(xz + hz)
        new = np.tanh(xn + reset * hn)
        d_new = d_h * (1 - update) * (1 - new**2)
        d_reset, d_update = (
            d_new * hn * reset * (1 - reset),
            d_h * (h - new) * update * (1 - update),
        )
        d_terms = [(d_reset, d_reset), (d_update, d_update), (d_new, d_new * reset)]
        return d_terms, (d_h * update, d_c)
    new = activation(mode, terms[0] + terms[1])
    d_sum = d_h * (new > 0 if mode == "rnn_relu" else 1 - new**2)
    return [(d_sum, d_sum)], (np.zeros_like(h), d_c)
