"""One small job, whose right result is known, to run in many places."""

import numpy as np

import warmstart

NAMES = {
    "npy": "table.npy",
    "safetensors": "table.safetensors",
    "torch": "table.pt",
    "tf": "table",
    "keras": "table.weights.h5",
    "zarr": "table.zarr",
    "dcp": "table-dcp",
    "npz": "table.npz",
    "orbax": "table-orbax",
}


class Example:
    """A table in `folder`, with a tenth of its tokens replaced and the rest shuffled or kept."""

    def __init__(self, folder, rows, columns, shuffled=True):
        rng = np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.table = rng.random((rows, columns), np.float32)
        self.items = rng.permutation(rows) + rows // 10 if shuffled else np.arange(rows * 11 // 10)
        np.save(folder / "table.npy", self.table)
        (folder / "old.txt").write_text("".join(f"item{item}\n" for item in range(rows)))
        (folder / "new.txt").write_text("".join(f"item{item}\n" for item in self.items))

    def convert(self, format):
        if format != "npy":
            paths = {
                "source": f"{self.folder}/table.npy",
                "output": f"{self.folder}/{NAMES[format]}",
            }
            warmstart.run({**paths, "format": format})

    def job(self, inputs, outputs, source="npy", output=None, init="normal", **keys):
        output = output or source
        vocabulary = {"old": f"{inputs}/old.txt", "new": f"{inputs}/new.txt"}
        return {
            "source": f"{inputs}/{NAMES[source]}",
            "output": f"{outputs}/{NAMES[output]}",
            "format": output,
            "vocabularies": {"items": {**vocabulary, "save_vocab": f"{outputs}/vocab.txt"}},
            "tensors": [{"name": "array", "rows": "items", "init": init}],
            **keys,
        }

    def read_checked(self, url):
        """The bytes of an output whose kept rows are right."""
        with warmstart.open_checkpoint(url) as checkpoint:
            table = checkpoint["array"].read()
        kept = self.items < len(self.table)
        assert np.array_equal(table[kept], self.table[self.items[kept]])
        return table.tobytes()
