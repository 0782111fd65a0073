"""Where an old row's token is now, also if its values are not: after a reset or a merger."""

import numpy as np

from warmstart._job.model import Vocabulary
from warmstart._vocab.batches.integers import Integers
from warmstart._vocab.batches.spill import Column
from warmstart._vocab.changes.aliases import resolve_aliases
from warmstart._vocab.changes.renaming import alias_table
from warmstart._vocab.join.lookup import rows_in
from warmstart._vocab.sides.side import Side


def heir_rows(name: str, spec: Vocabulary, old: Side, output: Side) -> Column:
    """For each old row, the output's row of its token or of that token's alias, if there is one."""
    output = output.allowing_repeats()
    with Integers(old.space) as columns:
        rows = columns.held(rows_in(output, old))
        if table := alias_table(name, spec, old):
            aliased = resolve_aliases(table, old, output, columns)
            heirs = columns.take(columns.held(rows_in(output, table[1])), aliased.heir)
            merged = columns.least(heirs, aliased.leaving, old.num_rows)
            rows = columns.each(lambda _, own, other: np.maximum(own, other), rows, merged)
        return columns.released(rows)
