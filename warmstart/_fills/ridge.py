"""Ridge regression from sums gathered tile by tile, in memory that the vocabulary does not set."""

from dataclasses import dataclass

import numpy as np

from warmstart._core.arrays import Array
from warmstart._fills.vectors import Floats

SHRINKAGE = 0.1
"""The default penalty, as a share of the mean diagonal entry of XᵀX."""
_BLOCK = 128


@dataclass(frozen=True)
class LinearMap:
    weights: Floats
    offset: Floats

    def __call__(self, inputs: Floats) -> Floats:
        outputs = inputs @ self.weights
        outputs += self.offset
        return outputs


class Ridge:
    """Holds [XᵀX | XᵀY] from the diagonal blocks rightward, and solves it where it lies.

    `np.linalg.solve` would make several float64 copies: gigabytes for a table 4,096 wide.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._blocks = [slice(at, min(at + _BLOCK, inputs)) for at in range(0, inputs, _BLOCK)]
        self._panels = [
            np.zeros((block.stop - block.start, inputs + outputs - block.start), np.float32)
            for block in self._blocks
        ]
        self._total = np.zeros(inputs + outputs)
        self._count = 0

    @staticmethod
    def memory(inputs: int, outputs: int) -> int:
        """The sums, a few panels at work, and the solution."""
        return 4 * (inputs * (inputs // 2 + 2 * outputs) + 4 * _BLOCK * (inputs + outputs))

    @classmethod
    def of_sums(cls, products: Array, total: Array, count: int) -> "Ridge":
        """From [XᵀX | XᵀY], which is not read below its diagonal, and the sums of X and Y."""
        ridge = cls(len(products), products.shape[1] - len(products))
        for block, panel in zip(ridge._blocks, ridge._panels, strict=True):
            panel[...] = products[block, block.start :]
            square = panel[:, : len(panel)]
            square[...] = np.triu(square) + np.triu(square, 1).T
        ridge._total, ridge._count = total, count
        return ridge

    def add(self, examples: Floats) -> None:
        """Each row is an input and then its output. Their means should be near zero already."""
        for block, panel in zip(self._blocks, self._panels, strict=True):
            panel += examples[:, block].T @ examples[:, block.start :]
        self._total += examples.sum(axis=0)
        self._count += len(examples)

    def solve(self, penalty: float | None = None) -> LinearMap:
        """The map that predicts (x - x̄)W + ȳ. This uses the sums up."""
        mean = (self._total / max(1, self._count)).astype(np.float32)
        pairs = list(zip(self._blocks, self._panels, strict=True))
        for block, panel in pairs:
            panel -= np.outer(self._count * mean[block], mean[block.start :])
        if penalty is None:
            trace = sum(float(np.trace(panel)) for panel in self._panels)
            penalty = SHRINKAGE * trace / self._inputs if trace > 0 else 1.0
        # Block elimination. The penalty keeps the system positive definite, so it needs no pivots.
        for number, (block, panel) in enumerate(pairs):
            size = len(panel)
            inverse = np.linalg.inv(panel[:, :size] + penalty * np.eye(size))
            scaled = inverse.astype(np.float32) @ panel
            for later, other in pairs[number + 1 :]:
                at = later.start - block.start
                other -= panel[:, at : at + len(other)].T @ scaled[:, at:]
            panel[...] = scaled
        weights = np.empty((self._inputs, self._outputs), np.float32)
        for block, panel in reversed(pairs):
            solved = panel[:, len(panel) : -self._outputs] @ weights[block.stop :]
            weights[block] = panel[:, -self._outputs :] - solved
        self._panels = []
        return LinearMap(weights, mean[self._inputs :] - mean[: self._inputs] @ weights)
