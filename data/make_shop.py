"""Write the example in data/shop: a tiny recommender, and the catalogues of two days."""

from pathlib import Path

import numpy as np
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


if __name__ == "__main__":
    main()
