"""Write the example in data/shop: a tiny recommender, and the catalogues of two days."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

MONDAY = ["kettle", "teapot", "toaster", "whisk", "ladle", "colander", "grater", "rolling pin"]
TUESDAY = [
    "toaster",
    "air fryer",
    "kettle",
    "grater",
    "teapot",
    "wok",
    "whisk",
    "colander",
    "sieve",
]
WIDTH = 4


def trainer_state(tensors: dict[str, np.ndarray]) -> dict[str, object]:
    """What a trainer saves after one step: weights, Adam's state, the id map and its size."""
    model = torch.nn.Sequential()
    model.add_module("items", torch.nn.Embedding(len(MONDAY), WIDTH))
    model.add_module("hidden", torch.nn.Linear(WIDTH, WIDTH, bias=False))
    model.add_module("head", torch.nn.Linear(WIDTH, len(MONDAY)))
    model.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()})
    optimizer, ids = torch.optim.Adam(model.parameters()), torch.arange(len(MONDAY))
    torch.nn.functional.cross_entropy(model(ids), ids.roll(1)).backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "item2idx": {item: row for row, item in enumerate(MONDAY)},
        "n_items": len(MONDAY),
    }


def main() -> None:
    folder = Path(__file__).with_name("shop")
    for name, items in (("monday", MONDAY), ("tuesday", TUESDAY)):
        (folder / f"{name}.txt").write_text("".join(f"{item}\n" for item in items))
    shapes = {
        "items.weight": (len(MONDAY), WIDTH),
        "hidden.weight": (WIDTH, WIDTH),
        "head.weight": (len(MONDAY), WIDTH),
        "head.bias": (len(MONDAY),),
    }
    rng = np.random.default_rng(0)
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "monday.safetensors")
    torch.save(trainer_state(tensors), folder / "monday.pt")


if __name__ == "__main__":
    main()
