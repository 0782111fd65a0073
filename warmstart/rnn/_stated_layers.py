"""Hold the cells that `rnn` converts to what their `.keras` file says of them."""

from collections.abc import Sequence
from itertools import pairwise

from warmstart._checkpoints.model import RecurrentLayers
from warmstart._core.errors import AmbiguousTensorError, UnsupportedError
from warmstart._core.findings import doubt
from warmstart._job.tensor_keys import RnnRule

_ONE_BY_ONE = "Give each layer an `rnn` rule of its own, with `num_layers: 1`."


def check_layers(rule: RnnRule, settings: RecurrentLayers, names: Sequence[str]) -> None:
    """Doubt layers that compute something else than `rule` says. The names are in unit order."""
    _check_activations(rule, settings, names)
    layers = {layer: name for name in names if (layer := settings.layer_of(name))}
    _check_stack(rule, settings, [*layers])
    if rule.direction == "unidirectional":
        backward = [any(settings.of(name).get("go_backwards", ())) for name in layers.values()]
        _check_direction(rule, backward)


def _check_activations(rule: RnnRule, settings: RecurrentLayers, names: Sequence[str]) -> None:
    assumed = {"activation": rule.assumed_activation, "recurrent_activation": "sigmoid"}
    for name in names:
        for key, expected in assumed.items():
            values = settings.of(name).get(key, [expected])
            if expected not in values and all(isinstance(value, str) for value in values):
                raise UnsupportedError(
                    f"The Keras layer of {name!r} has the {key} {values[0]!r:.60}, but "
                    f"`rnn_mode: {rule.rnn_mode}` computes {expected}. Correct `rnn_mode`, or "
                    "leave this network out of `rnn`."
                )
            if any(value != expected for value in values) and getattr(rule, key) is None:
                doubt(
                    AmbiguousTensorError(
                        f"The {key} of a Keras layer under {rule.name!r} is not clear from its "
                        f"config. Add `{key}: {expected}` to the `rnn` rule if it computes that. "
                        "If not, leave this network out of `rnn`."
                    )
                )


def _check_stack(rule: RnnRule, settings: RecurrentLayers, layers: Sequence[str]) -> None:
    for lower, upper in pairwise(layers):
        if feeder := settings.other_input(upper, lower):
            doubt(
                UnsupportedError(
                    f"The Keras layer {upper!r} gets its input from {feeder!r}, not straight from "
                    f"{lower!r}, so they are not one stack. {_ONE_BY_ONE}"
                )
            )


def _check_direction(rule: RnnRule, backward: Sequence[bool]) -> None:
    if any(backward[1:]):
        doubt(
            UnsupportedError(
                f"An upper Keras layer under {rule.name!r} has go_backwards=True, but a converted "
                f"stack runs all its layers one way. {_ONE_BY_ONE}"
            )
        )
    elif any(backward) and not rule.go_backwards:
        doubt(
            AmbiguousTensorError(
                f"A Keras layer under {rule.name!r} has go_backwards=True, so the converted "
                "network computes the same only on reversed input. Add `go_backwards: true` to "
                "the `rnn` rule if the new model reverses it. If not, leave this network out of "
                "`rnn`."
            )
        )
