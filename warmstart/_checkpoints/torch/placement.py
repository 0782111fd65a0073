"""Put a job's tensors where their names say, in the source's tree."""

from collections.abc import Mapping, Sequence

from warmstart._checkpoints.pickles.nodes import Node, entries_of
from warmstart._checkpoints.torch.tree import LEFT_OUT, Branch, Place, Tree
from warmstart._core.errors import OutputFormatError


def place_in_tree(
    tree: Tree,
    nodes: Mapping[str, Node],
    origins: Mapping[str, Place],
    replaced: Mapping[int, object],
) -> tuple[object, list[Branch]] | None:
    """The source's tree with these tensors for its own. None if it has no dict to take one.

    `origins` says where each tensor's first source stood.
    """
    waiting = dict(nodes)
    root, branches = tree.rewrite(lambda place, _: waiting.pop(place.name, LEFT_OUT), replaced)
    if root is LEFT_OUT:
        return None
    # Of two dicts with one name, the inner is a module's table of parameters or children.
    dicts = {prefix_of(branch.keys): branch.copy for branch in branches}
    taken: dict[int, set[str]] = {}
    for name, node in waiting.items():
        cuts = [at + 1 for at, letter in enumerate(name) if letter == "."]
        prefix = next((name[:cut] for cut in [*reversed(cuts), 0] if name[:cut] in dicts), None)
        if prefix is None:
            return None
        key = name.removeprefix(prefix)
        keys = origins[name].keys if name in origins else ()
        parent = dicts[prefix]
        if _was_below(keys, prefix, dicts) and key.endswith(f".{keys[-1]}"):
            # Its dict was renamed, so it gets a dict again rather than a dotted key.
            inner = dicts[name.removesuffix(keys[-1])] = Node("dict")
            _add(parent, key.removesuffix(f".{keys[-1]}"), inner, name, taken)
            parent, key = inner, keys[-1]
        _add(parent, key, node, name, taken)
    ranks = {name: rank for rank, name in enumerate(nodes)}
    for prefix, parent in dicts.items():
        if id(parent) in taken:
            _order_tensors(parent, prefix, ranks)
    _prune(branches)
    return root, branches


def prefix_of(keys: Sequence[str]) -> str:
    return "".join(f"{key}." for key in keys)


def _was_below(keys: Sequence[str], prefix: str, dicts: Mapping[str, Node]) -> bool:
    """Whether the tensor at `keys` stood in a dict below the one that `prefix` names."""
    own = prefix_of(keys[:-1])
    return own != prefix and own.startswith(prefix) and own in dicts


def _add(parent: Node, key: str, value: Node, name: str, taken: dict[int, set[str]]) -> None:
    if id(parent) not in taken:
        taken[id(parent)] = set(entries_of(parent))
    if key in taken[id(parent)]:
        raise OutputFormatError(
            f"Tensor {name!r} would take the key {key!r}, under which the checkpoint already "
            "keeps something else. Rename it to another name."
        )
    taken[id(parent)].add(key)
    parent.keyed = keyed = parent.keyed if isinstance(parent.keyed, list) else []
    keyed += key, value


def _order_tensors(parent: Node, prefix: str, ranks: Mapping[str, int]) -> None:
    """A renamed weight keeps its turn, which tells whose a numbered optimizer state is."""
    pairs = list(parent.pairs)
    ranked = {
        at: ranks[prefix + key]
        for at, (key, _) in enumerate(pairs)
        if isinstance(key, str) and prefix + key in ranks
    }
    ordered = [pairs[at] for at in sorted(ranked, key=ranked.__getitem__)]
    for at, pair in zip(ranked, ordered, strict=True):
        pairs[at] = pair
    parent.set_pairs(pairs)


def _prune(branches: Sequence[Branch]) -> None:
    """Remove the dicts that lost every entry, since `load_state_dict` would report their keys."""
    emptied: set[int] = set()
    for branch in reversed(branches):
        copy = branch.copy
        # An optimizer with empty state loads as a fresh one, and without the key not at all.
        if "param_groups" not in entries_of(copy):
            copy.set_pairs(pair for pair in copy.pairs if id(pair[1]) not in emptied)
        if not copy.keyed:
            emptied.add(id(copy))
