"""cuDNN's flat RNN buffer: its size, its per-gate weights, and both passes in numpy."""

from warmstart.rnn._functions import (
    backward,
    canonical_to_params,
    forward,
    params_size,
    params_to_canonical,
)

__all__ = ["backward", "canonical_to_params", "forward", "params_size", "params_to_canonical"]
