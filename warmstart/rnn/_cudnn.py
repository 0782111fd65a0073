"""cuDNN's opaque buffer: every unit's matrices, and only then every unit's biases."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.errors import ShapeError, UnsupportedError
from warmstart.rnn._arrangement import (
    Arrangement,
    Gates,
    NamedArrays,
    Shapes,
    State,
    activation,
    missing,
    sigmoid,
)
from warmstart.rnn._shape import DIRECTION_COUNTS, GATE_COUNTS, RnnShape


def check_buffer(what: str, given: Shape, shape: RnnShape) -> None:
    if given == (shape.size,):
        return
    if len(given) != 1:
        raise ShapeError(
            f"{what} has the shape {list(given)}, but a cuDNN buffer is flat, and {shape} needs "
            f"{shape.size:,} elements. Check that it is the buffer."
        )
    fits = (f" It would fit {other}." for other in _neighbours(shape) if other.size == given[0])
    raise ShapeError(
        f"{what} has {given[0]:,} elements, but {shape} needs {shape.size:,}. "
        f"Give the shape that the network was built with.{next(fits, '')}"
    )


def _neighbours(shape: RnnShape) -> Iterator[RnnShape]:
    yield from (replace(shape, direction=direction) for direction in DIRECTION_COUNTS)
    yield from (replace(shape, rnn_mode=mode) for mode in GATE_COUNTS)
    yield from (replace(shape, num_layers=count) for count in range(1, 17))
    yield from (replace(shape, input_mode=mode) for mode in ("linear_input", "auto_select"))


def gate_views(buffer: Array, shape: RnnShape, unit: int) -> Gates:
    """The unit's parts of `buffer`. A skipped input has matrices of width 0."""
    count, size, width = shape.gates, shape.num_units, shape.stored_width(unit)
    matrices = buffer[shape.matrices_before(unit) : shape.matrices_before(unit + 1)]
    biases = buffer[shape.matrices_before(shape.units.stop) :].reshape(-1, 2, count, size)[unit]
    return Gates(
        list(matrices[: shape.stacked * width].reshape(count, size, width)),
        list(matrices[shape.stacked * width :].reshape(count, size, size)),
        list(biases[0]),
        list(biases[1]),
    )


def gate_terms(buffer: Array, shape: RnnShape, unit: int, x: Array, h: Array) -> list[Array]:
    """What each gate gets from the input, and then what each gets from the state."""
    size = shape.num_units
    matrix_at = shape.matrices_before(unit)
    bias_at = shape.size - (shape.units.stop - unit) * 2 * shape.stacked
    terms = []
    for operand, width in ((x, shape.stored_width(unit)), (h, size)):
        for _ in range(shape.gates):
            matrix = buffer[matrix_at : matrix_at + size * width].reshape(size, width)
            product = operand @ matrix.T if width else operand
            terms.append(product + buffer[bias_at : bias_at + size])
            matrix_at, bias_at = matrix_at + size * width, bias_at + size
    return terms


def cudnn_step(buffer: Array, shape: RnnShape, unit: int, x: Array, state: State) -> State:
    h, c = state
    terms = gate_terms(buffer, shape, unit, x, h)
    if shape.rnn_mode == "lstm":
        xi, xf, xc, xo, hi, hf, hc, ho = terms
        c = sigmoid(xf + hf) * c + sigmoid(xi + hi) * np.tanh(xc + hc)
        return sigmoid(xo + ho) * np.tanh(c), c
    if shape.rnn_mode == "gru":
        xr, xz, xn, hr, hz, hn = terms
        update = sigmoid(xz + hz)
        return (1 - update) * np.tanh(xn + sigmoid(xr + hr) * hn) + update * h, c
    return activation(shape.rnn_mode, terms[0] + terms[1]), c


class Cudnn(Arrangement):
    def __init__(self, name: str, shape: RnnShape) -> None:
        self.shape = shape
        self.shapes = {name: (shape.size,)}
        self._name = name

    @classmethod
    def find(cls, stored: Shapes, name: str, shape: RnnShape, forget_bias: float | None) -> Self:
        if name not in stored:
            raise missing(f"tensor {name!r}", name, stored, shape)
        check_buffer(f"Tensor {name!r}", stored[name], shape)
        return cls(name, shape)

    @classmethod
    def create(cls, prefix: str, shape: RnnShape, forget_bias: float | None) -> Self:
        return cls(prefix, shape)

    def read(self, arrays: NamedArrays, unit: int) -> Gates:
        buffer = arrays[self._name]
        gates = gate_views(buffer, self.shape, unit)
        if not self.shape.skips_input(unit):
            return gates
        # Other layouts always multiply their input, so they skip it with the identity.
        return gates._replace(input_weights=[self._identity(buffer)] * self.shape.gates)

    def write(self, arrays: NamedArrays, unit: int, gates: Gates) -> None:
        buffer = arrays[self._name]
        pairs = list(zip(gate_views(buffer, self.shape, unit), gates, strict=True))
        skips = self.shape.skips_input(unit)
        if skips and not all(
            np.array_equal(w, self._identity(buffer)) for w in gates.input_weights
        ):
            raise UnsupportedError(
                f"With input_mode {self.shape.input_mode}, {self._name!r} would have no matrices "
                "for the first layer's input, but the source has trained ones. Use linear_input."
            )
        for targets, values in pairs[1:] if skips else pairs:
            for target, value in zip(targets, values, strict=True):
                target[...] = value

    def step(self, arrays: NamedArrays, unit: int, x: Array, state: State) -> State:
        return cudnn_step(arrays[self._name], self.shape, unit, x, state)

    def _identity(self, buffer: Array) -> Array:
        return np.eye(self.shape.num_units, dtype=buffer.dtype)
