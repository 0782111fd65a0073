"""The public functions. They follow TensorFlow's CudnnRNN ops."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from warmstart._core.arguments import as_array
from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.errors import ArgumentError, ShapeError
from warmstart.rnn._arrangement import State
from warmstart.rnn._cudnn import check_buffer, gate_views
from warmstart.rnn._passes import Reserve, run_backward, run_forward
from warmstart.rnn._shape import RnnShape


class ShapeKeys(TypedDict):
    rnn_mode: str
    """rnn_relu, rnn_tanh, lstm or gru."""
    num_layers: int
    num_units: int
    input_size: int
    direction: NotRequired[str]
    """unidirectional (the default) or bidirectional."""
    input_mode: NotRequired[str]
    """linear_input (the default), skip_input or auto_select."""


def params_size(**shape: Unpack[ShapeKeys]) -> int:
    """The number of elements in the buffer of a network of this shape."""
    return RnnShape(**shape).size


def params_to_canonical(
    params: ArrayLike, **shape: Unpack[ShapeKeys]
) -> tuple[list[Array], list[Array]]:
    """Split a copy of the buffer into (weights, biases), keeping its dtype and bits.

    Each direction of each layer gives its input-side gates, then its recurrent gates. A skipped
    input has matrices of width 0.
    """
    network = RnnShape(**shape)
    buffer = _buffer(params, network).copy()
    units = [gate_views(buffer, network, unit) for unit in network.units]
    weights = [w for gates in units for w in (*gates.input_weights, *gates.recurrent_weights)]
    biases = [b for gates in units for b in (*gates.input_biases, *gates.recurrent_biases)]
    return weights, biases


def canonical_to_params(
    weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], **shape: Unpack[ShapeKeys]
) -> Array:
    """Join what `params_to_canonical` gives into a flat buffer."""
    network = RnnShape(**shape)
    count = 2 * network.gates * network.units.stop
    if len(weights) != count or len(biases) != count:
        raise ShapeError(
            f"There are {len(weights):,} weights and {len(biases):,} biases, but {network} has "
            f"{count:,} of each. List the input-side and then the recurrent gates of every "
            "layer and direction."
        )
    matrices, vectors = [], []
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        unit, gate = divmod(index, 2 * network.gates)
        width = network.stored_width(unit) if gate < network.gates else network.num_units
        matrix = _numbers(f"weights[{index}]", weight)
        if width or matrix.size:
            matrices.append(
                _shaped(f"weights[{index}]", matrix, (network.num_units, width), network)
            )
        vectors.append(_shaped(f"biases[{index}]", bias, (network.num_units,), network))
    parts = [*matrices, *vectors]
    return np.concatenate([part.ravel() for part in parts], dtype=_common_type(parts))


def forward(
    input: ArrayLike,
    input_h: ArrayLike | None,
    input_c: ArrayLike | None,
    params: ArrayLike,
    **shape: Unpack[ShapeKeys],
) -> tuple[Array, Array, Array | None]:
    """Run the network over `input`, which is [time, batch, input_size].

    States are [layers * directions, batch, num_units]; None means zeros. Only an LSTM reads
    `input_c`. Returns (output, output_h, output_c), the last being None unless it is an LSTM.
    """
    network = RnnShape(**shape)
    buffer, sequence, dtype = _operands(network, params, input)
    states = _states(network, sequence, input_h=input_h, input_c=input_c)
    output = run_forward(network, buffer, sequence, states)
    return output.astype(dtype), *_results(network, states, dtype)


def backward(
    input: ArrayLike,
    input_h: ArrayLike | None,
    input_c: ArrayLike | None,
    params: ArrayLike,
    output_backprop: ArrayLike | None,
    output_h_backprop: ArrayLike | None,
    output_c_backprop: ArrayLike | None,
    **shape: Unpack[ShapeKeys],
) -> tuple[Array, Array, Array | None, Array]:
    """The gradients of `forward`'s four arguments, given those of its three results.

    None means zeros. Returns (d_input, d_input_h, d_input_c, d_params), where d_input_c is None
    unless it is an LSTM.
    """
    network = RnnShape(**shape)
    buffer, sequence, dtype = _operands(network, params, input)
    states = _states(network, sequence, input_h=input_h, input_c=input_c)
    d_states = _states(
        network, sequence, output_h_backprop=output_h_backprop, output_c_backprop=output_c_backprop
    )
    d_output = np.zeros((*sequence.shape[:2], network.directions * network.num_units), buffer.dtype)
    if output_backprop is not None:
        d_output[...] = _shaped("output_backprop", output_backprop, d_output.shape, network)
    reserve: Reserve = {}
    run_forward(network, buffer, sequence, states, reserve)
    d_input, d_params = run_backward(network, buffer, reserve, d_output, d_states)
    return d_input.astype(dtype), *_results(network, d_states, dtype), d_params.astype(dtype)


def _operands(
    network: RnnShape, params: ArrayLike, input: ArrayLike
) -> tuple[Array, Array, np.dtype[Any]]:
    """Both in float32 or wider, and the dtype of the results."""
    buffer, sequence = _buffer(params, network), _numbers("input", input)
    if sequence.ndim != 3 or sequence.shape[2] != network.input_size:
        raise ShapeError(
            f"input has the shape {list(sequence.shape)}, but {network} needs "
            f"[time, batch, {network.input_size}]. Give it with time first."
        )
    dtype = _common_type([buffer, sequence])
    dtype = np.dtype(np.float64) if dtype.kind in "iu" else dtype
    working = np.promote_types(dtype, np.float32)
    return buffer.astype(working, copy=False), sequence.astype(working, copy=False), dtype


def _states(network: RnnShape, sequence: Array, **given: ArrayLike | None) -> State:
    """Copies of h and c. Only an LSTM reads the second."""
    h, c = np.zeros((2, network.units.stop, sequence.shape[1], network.num_units), sequence.dtype)
    used = (h, c) if network.rnn_mode == "lstm" else (h,)
    for state, (name, value) in zip(used, given.items(), strict=False):
        if value is not None:
            state[...] = _shaped(name, value, state.shape, network)
    return h, c


def _results(network: RnnShape, states: State, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
    h, c = states
    return h.astype(dtype), c.astype(dtype) if network.rnn_mode == "lstm" else None


def _numbers(name: str, value: ArrayLike) -> Array:
    array = as_array(name, value, ShapeError)
    if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16":
        raise ArgumentError(f"{name} has the dtype {array.dtype}. Give real numbers.")
    return array


def _buffer(params: ArrayLike, network: RnnShape) -> Array:
    buffer = _numbers("params", params)
    check_buffer("params", buffer.shape, network)
    return buffer


def _shaped(name: str, value: ArrayLike, shape: Shape, network: RnnShape) -> Array:
    array = _numbers(name, value)
    if array.shape != shape:
        raise ShapeError(
            f"{name} has the shape {list(array.shape)}, but {network} needs {list(shape)}. "
            "Check the order of the arrays and of their axes."
        )
    return array


def _common_type(arrays: Sequence[Array]) -> np.dtype[Any]:
    try:
        return np.result_type(*{array.dtype for array in arrays})
    except TypeError:  # bfloat16 has no common type with float16 or the integers.
        return np.dtype(np.float64)
