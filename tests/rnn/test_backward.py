import numpy as np
import pytest

from warmstart import ShapeError, rnn

MODES = ["rnn_relu", "rnn_tanh", "lstm", "gru"]
DIRECTIONS = {"unidirectional": 1, "bidirectional": 2}
every_network = pytest.mark.parametrize(
    ("mode", "direction"), [(mode, direction) for mode in MODES for direction in DIRECTIONS]
)


def random_case(mode, direction, **more):
    """The shape, the arguments of `forward`, and the gradients of its results."""
    shape = {"rnn_mode": mode, "direction": direction, "num_layers": 2, "num_units": 2, **more}
    sides, rng = DIRECTIONS[direction], np.random.default_rng(0)
    state = (shape["num_layers"] * sides, 2, 2)
    arguments = [(3, 2, shape["input_size"]), state, state, rnn.params_size(**shape)]
    results = [(3, 2, 2 * sides), state, state]
    return shape, *([rng.normal(size=size) for size in sizes] for sizes in (arguments, results))


@pytest.mark.heavy
@every_network
def test_gradients_agree_with_autograd(mode, direction):
    import torch

    shape, arguments, backprops = random_case(mode, direction, input_size=5, num_layers=3)
    kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(mode, torch.nn.RNN)
    options = {"nonlinearity": mode[4:]} if kind is torch.nn.RNN else {}
    module = kind(5, 2, 3, bidirectional=direction == "bidirectional", **options).double()
    ordered = [
        p for part in (slice(2), slice(2, 4)) for unit in module.all_weights for p in unit[part]
    ]
    torch.nn.utils.vector_to_parameters(torch.tensor(arguments[3]), ordered)
    x, h, c = (torch.tensor(array, requires_grad=True) for array in arguments[:3])
    output, states = module(x, (h, c) if mode == "lstm" else h)
    results = [output, *states] if mode == "lstm" else [output, states]
    torch.autograd.backward(results, [*map(torch.tensor, backprops)][: len(results)])
    expected = [x.grad, h.grad, c.grad, torch.cat([p.grad.ravel() for p in ordered])]
    for found, wanted in zip(rnn.backward(*arguments, *backprops, **shape), expected, strict=True):
        if wanted is None:
            assert found is None
        else:
            assert wanted.any()
            np.testing.assert_allclose(found, wanted.numpy(), rtol=0, atol=1e-9)


@every_network
def test_gradients_of_a_skipped_input_agree_with_finite_differences(mode, direction):
    shape, arguments, backprops = random_case(
        mode, direction, input_size=2, input_mode="skip_input"
    )

    def loss():
        pairs = zip(rnn.forward(*arguments, **shape), backprops, strict=True)
        return sum(np.vdot(result, weights) for result, weights in pairs if result is not None)

    gradients = rnn.backward(*arguments, *backprops, **shape)
    automatic = rnn.backward(*arguments, *backprops, **shape | {"input_mode": "auto_select"})
    np.testing.assert_array_equal(automatic[3], gradients[3])
    for argument, gradient in zip(arguments, gradients, strict=True):
        for index in np.ndindex(argument.shape) if gradient is not None else ():
            argument[index] += 1e-6
            above = loss()
            argument[index] -= 2e-6
            assert gradient[index] == pytest.approx((above - loss()) / 2e-6, abs=1e-6)
            argument[index] += 1e-6


def test_none_means_zeros_the_dtype_is_kept_and_no_argument_changes():
    shape, (x, h, _, params), (_, d_h, _) = random_case("lstm", "bidirectional", input_size=3)
    x, params, zeros, before = x.astype("f2"), params.astype("f2"), np.zeros_like(h), d_h.copy()
    found = rnn.backward(x, None, None, params, None, d_h, None, **shape)
    stated = rnn.backward(x, zeros, zeros, params, np.zeros((3, 2, 4)), d_h, zeros, **shape)
    for first, second in zip(found, stated, strict=True):
        np.testing.assert_array_equal(first, second.astype("f2"), strict=True)
    assert (d_h == before).all()
    assert not zeros.any()
    np.testing.assert_array_equal(
        rnn.backward(x[:0], h, h, params, None, d_h, None, **shape)[1],
        d_h.astype("f4").astype("f2"),
    )
    with pytest.raises(ShapeError, match=r"output_backprop has the shape \[3, 2, 2\].*\[3, 2, 4\]"):
        rnn.backward(x, None, None, params, np.zeros((3, 2, 2)), None, None, **shape)
