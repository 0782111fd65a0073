"""cuDNN's flat RNN buffer: its size, its per-gate weights, and a forward pass in numpy."""

from warmstart.rnn._functions import (
    canonical_to_params,
    forward,
    params_size,
    params_to_canonical,
)

__all__ = ["canonical_to_params", "forward", "params_size", "params_to_canonical"]
