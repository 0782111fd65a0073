import numpy as np

import warmstart


def tokens(ids):
    return [f"t{i}" for i in ids]


def remap(source, output, old, new, tensors, vocabulary=(), **more):
    """`old` is a number of tokens, and `new` lists their numbers."""
    sides = {"old": {"tokens": tokens(range(old))}, "new": {"tokens": tokens(new)}}
    job = {"vocabularies": {"v": sides | dict(vocabulary)}, "tensors": tensors, **more}
    return warmstart.run({"source": source, "output": output, **job})


def rows(name, **more):
    return [{"name": name, "rows": "v", "init": "zeros", **more}]


def taken(array, new, axis=0, fill=0):
    array = np.asarray(array)
    return np.concatenate([array, np.full_like(array, fill)], axis).take(new, axis)
