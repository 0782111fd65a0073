import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rnn.cases import (
    CASES,
    FOLDER,
    assert_outputs_match,
    case_id,
    case_named,
    floats,
    inputs_of,
    shape_of,
)
from warmstart import WarmstartError, rnn

SHAPE = {"rnn_mode": "lstm", "num_layers": 2, "num_units": 3, "input_size": 3}


def test_only_five_names_are_public():
    assert [name for name in dir(rnn) if name[0] != "_"] == sorted(rnn.__all__)
    assert len(rnn.__all__) == 5


def test_sizes_match_pytorch():
    for case in json.loads((FOLDER / "sizes.json").read_text()):
        assert rnn.params_size(**shape_of(case)) == case["params_size"]


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_recorded_networks(case):
    shape, params = shape_of(case), floats(case["opaque"])
    weights, biases = rnn.params_to_canonical(params, **shape)
    for found, expected in zip((weights, biases), case["canonical"].values(), strict=True):
        assert [part.tolist() for part in found] == [floats(part).tolist() for part in expected]
    assert rnn.canonical_to_params(weights, biases, **shape).tobytes() == params.tobytes()
    assert_outputs_match(rnn.forward(*inputs_of(case), params, **shape), case)


@given(
    mode=st.sampled_from(["rnn_relu", "rnn_tanh", "lstm", "gru"]),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3)),
    direction=st.sampled_from(["unidirectional", "bidirectional"]),
    input_mode=st.sampled_from(["linear_input", "auto_select"]),
    dtype=st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32, np.float64]),
)
def test_any_bits_survive_the_round_trip(mode, sizes, direction, input_mode, dtype):
    shape = dict(zip(("num_layers", "num_units", "input_size"), sizes, strict=True))
    shape |= {"rnn_mode": mode, "direction": direction, "input_mode": input_mode}
    bits = np.random.default_rng(0).bytes(rnn.params_size(**shape) * np.dtype(dtype).itemsize)
    params = np.frombuffer(bits, dtype)
    weights, biases = rnn.params_to_canonical(params, **shape)
    assert not any(np.shares_memory(part, params) for part in weights + biases)
    back = rnn.canonical_to_params(weights, biases, **shape)
    assert (back.dtype, back.tobytes()) == (params.dtype, bits)


@pytest.mark.parametrize("input_mode", ["skip_input", "auto_select"])
def test_a_skipped_input_acts_as_identity_matrices(input_mode):
    linear = SHAPE | {"direction": "bidirectional"}
    skipping = linear | {"input_mode": input_mode}
    assert rnn.params_size(**linear) - rnn.params_size(**skipping) == 2 * 4 * 3 * 3
    rng = np.random.default_rng(1)
    params, x = rng.normal(size=rnn.params_size(**skipping)), rng.normal(size=(5, 2, 3))
    weights, biases = rnn.params_to_canonical(params, **skipping)
    assert [i for i, matrix in enumerate(weights) if not matrix.size] == [0, 1, 2, 3, 8, 9, 10, 11]
    full = rnn.canonical_to_params([w if w.size else np.eye(3) for w in weights], biases, **linear)
    np.testing.assert_allclose(
        rnn.forward(x, None, None, params, **skipping)[0],
        rnn.forward(x, None, None, full, **linear)[0],
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 5e-3), (np.float64, 1e-6)])
def test_forward_keeps_the_dtype_and_its_inputs(dtype, tolerance):
    case = case_named("lstm_3layer_bi")
    given = [part.astype(dtype) for part in (*inputs_of(case), floats(case["opaque"]))]
    for part in given:
        part.flags.writeable = False
    results = rnn.forward(*given, **shape_of(case))
    assert {result.dtype for result in results} == {np.dtype(dtype)}
    np.testing.assert_allclose(results[0], case["output"], atol=tolerance)


def test_an_empty_sequence_returns_the_states():
    h, c = np.ones((2, 1, 3)), np.full((2, 1, 3), 2.0)
    output, output_h, output_c = rnn.forward(np.zeros((0, 1, 3)), h, c, np.ones(192), **SHAPE)
    assert (output.shape, output_h.tolist(), output_c.tolist()) == (
        (0, 1, 3),
        h.tolist(),
        c.tolist(),
    )


WEIGHTS, BIASES, X = [np.ones((3, 3))] * 16, [np.ones(3)] * 16, np.ones((2, 1, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rnn.params_to_canonical(np.ones(191), **SHAPE), "191 elements.* needs 192"),
        (lambda: rnn.params_to_canonical(np.ones(96), **SHAPE), "would fit .* num_layers 1,"),
        (lambda: rnn.params_to_canonical(np.ones((2, 96)), **SHAPE), "is flat"),
        (lambda: rnn.params_to_canonical(["a"] * 192, **SHAPE), "real numbers"),
        (lambda: rnn.params_to_canonical([1.0], **SHAPE | {"num_layers": 10**12}), "1 elements"),
        (lambda: rnn.params_size(**SHAPE | {"rnn_mode": "LSTM"}), "one of rnn_relu"),
        (lambda: rnn.params_size(**SHAPE | {"num_units": 0}), "num_units is 0"),
        (lambda: rnn.params_size(**SHAPE | {"input_size": 4, "input_mode": "skip_input"}), "equal"),
        (lambda: rnn.canonical_to_params(WEIGHTS[1:], BIASES, **SHAPE), "15 weights"),
        (lambda: rnn.canonical_to_params([np.ones(9)] * 16, BIASES, **SHAPE), r"weights\[0\]"),
        (lambda: rnn.forward(X[0], None, None, np.ones(192), **SHAPE), "time, batch, 3"),
        (lambda: rnn.forward(X, np.ones((1, 1, 3)), None, np.ones(192), **SHAPE), "input_h"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(WarmstartError, match=message):
        call()
