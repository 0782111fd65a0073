"""Which tensors of a bundle are optimizer state, and whose."""

from collections.abc import Iterator, Mapping

from warmstart._checkpoints.model import Slot
from warmstart._checkpoints.saver_slots import saver_slot
from warmstart._checkpoints.tf.object_graph import Node, ObjectGraph
from warmstart._tensor import Tensor

# A Keras optimizer keeps a list for each role, in the order of the variables that it trains.
_ROLES_BY_LIST = {
    "_accumulated_delta_vars": "accum_update",
    "_accumulated_grads": "accum_grad",
    "_accumulated_gradients": "gradient_accumulator",
    "_model_variables_moving_average": "average",
    "_u": "exp_inf",
    "_velocities": "velocity",
    "_velocity_hats": "vhat",
}


def find_slots(tensors: Mapping[str, Tensor], graph: ObjectGraph | None) -> dict[str, Slot]:
    slots = {name: slot for name in tensors if (slot := saver_slot(name, tensors))}
    if graph:
        for node in graph.nodes:
            slots.update(_keras_slots(graph, node))
            for link in node.slots:
                if key := graph.nodes[link.slot].variable_key:
                    slots[key] = Slot(graph.nodes[link.variable].variable_key, link.role)
    return {
        name: slot if slot.variable in tensors else Slot(role=slot.role)
        for name, slot in slots.items()
        if name in tensors
    }


def _keras_slots(graph: ObjectGraph, optimizer: Node) -> Iterator[tuple[str, Slot]]:
    counters = {"_iterations", "iterations"} & optimizer.children.keys()
    if not counters or "_variables" not in optimizer.children:
        return
    members = {name: graph.nodes[child].children for name, child in optimizer.children.items()}
    state = set(members.pop("_variables").values()) - set(optimizer.children.values())
    trained = members.pop("_trainable_variables", {})
    found = dict.fromkeys(state, Slot())
    for name, items in members.items():
        role = _ROLES_BY_LIST.get(name, name.lstrip("_").removesuffix("s"))
        # A shorter list may skip variables, so its positions say nothing.
        aligned = items.keys() == trained.keys()
        for position, child in items.items():
            if child in state:
                variable = graph.nodes[trained[position]].variable_key if aligned else None
                found[child] = Slot(variable, role)
    for child, slot in found.items():
        if key := graph.nodes[child].variable_key:
            yield key, slot
