"""Quality against epochs of a recommender that is retrained from scratch, or from last week's.

FOLDER holds `purchases.parquet` (day, customer, sku) and `items.parquet` (sku, description, price).
For each day, a matrix factorisation is trained on what came before it. A week later it is trained
again on everything so far, and after each epoch scored on the purchases of the next four weeks.
"""

import argparse
import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import warmstart
from benchmarks.bench import print_table
from benchmarks.measuring import HERE

DAYS = ("2011-03-01", "2011-06-01", "2011-09-01")
WIDTH, BATCH, FIRST_EPOCHS, EPOCHS = 32, 8192, 30, 15
WEEK = pd.Timedelta(days=7)
STYLES = {"From scratch": ("#777777", "^"), "Mean": ("#d55e00", "s"), "Features": ("#0072b2", "o")}
PANELS = ("All items", "New items")


class Recommender(torch.nn.Module):
    def __init__(self, num_customers: int, num_items: int) -> None:
        super().__init__()
        self.customers = torch.nn.Embedding(num_customers, WIDTH)
        self.items = torch.nn.Embedding(num_items, WIDTH)
        self.item_bias = torch.nn.Embedding(num_items, 1)
        for table in self.parameters():
            torch.nn.init.normal_(table, std=0.05)


@dataclass
class Trainer:
    model: Recommender
    optimizer: torch.optim.Optimizer

    @classmethod
    def fresh(cls, customers: pd.Index, items: pd.Index) -> "Trainer":
        model = Recommender(len(customers), len(items))
        return cls(model, torch.optim.Adam(model.parameters(), lr=0.01))

    def epoch(self, pairs: torch.Tensor) -> None:
        """Each purchase is ranked above another item that has been sold."""
        model, sold = self.model, pairs[:, 1].unique()
        for batch in pairs[torch.randperm(len(pairs))].split(BATCH):
            both = torch.stack([batch[:, 1], sold[torch.randint(len(sold), (len(batch),))]])
            customers, items = model.customers(batch[:, 0]), model.items(both)
            bought, other = (customers * items).sum(-1) + model.item_bias(both)[..., 0]
            size = (customers.square().sum() + items.square().sum()) / len(batch)
            self.optimizer.zero_grad()
            (torch.nn.functional.softplus(other - bought).mean() + 0.01 * size).backward()
            self.optimizer.step()

    @torch.no_grad()
    def scores(self, customers: np.ndarray) -> np.ndarray:
        model = self.model
        products = model.customers.weight[customers] @ model.items.weight.T
        return (products + model.item_bias.weight.T).numpy()


def _pairs(purchases: pd.DataFrame, customers: pd.Index, items: pd.Index) -> torch.Tensor:
    ids = customers.get_indexer(purchases.customer), items.get_indexer(purchases.sku)
    return torch.tensor(np.unique(np.stack(ids, axis=1), axis=0))


def _auc(scores: np.ndarray, bought: np.ndarray) -> float:
    """The chance that a customer's purchase ranks above another item. A tie counts half."""
    areas = []
    for row, is_bought in zip(scores, bought, strict=True):
        if is_bought.any() and not is_bought.all():
            others = np.sort(row[~is_bought])
            below = [others.searchsorted(row[is_bought], side) for side in ("left", "right")]
            areas.append(np.mean(below) / len(others))
    return float(np.mean(areas))


def curves(folder: Path, day: pd.Timestamp) -> np.ndarray:
    """The AUC for each start, epoch and panel."""
    torch.manual_seed(0)
    purchases = pd.read_parquet(folder / "purchases.parquet")
    purchases = purchases.assign(day=pd.to_datetime(purchases.day)).sort_values(
        "day", kind="stable"
    )
    first, second, known = (purchases[purchases.day < day + n * WEEK] for n in (0, 1, 5))
    old = pd.Index(first.customer.unique()), pd.Index(first.sku.unique())
    new = pd.Index(second.customer.unique()), pd.Index(known.sku.unique())
    last_week, pairs = Trainer.fresh(*old), _pairs(first, *old)
    for _ in range(FIRST_EPOCHS):
        last_week.epoch(pairs)

    future = known[(known.day >= day + WEEK) & known.customer.isin(new[0])]
    buyers, items = _pairs(future, *new).numpy().T
    buyers, rows = np.unique(buyers, return_inverse=True)
    bought = np.zeros((len(buyers), len(new[1])), np.bool_)
    bought[rows, items] = True
    is_new, pairs = ~new[1].isin(old[1]), _pairs(second, *new)

    features = {"kind": "features", "path": folder / "items.parquet", "column": "sku"}
    features |= {"text": ["description"], "numbers": ["price"]}
    trainers = [Trainer.fresh(*new)]
    for init in ("mean", features):
        trainer = copy.deepcopy(last_week)
        sides = zip(("customers", "items"), old, new, strict=True)
        job = {
            "vocabularies": {name: {"old": [*was], "new": [*now]} for name, was, now in sides},
            "tensors": [
                {"name": "customers.weight", "rows": "customers"},
                {"name": "item*", "rows": "items", "init": init},
            ],
        }
        warmstart.remap_module(trainer.model, job, trainer.optimizer)
        trainers.append(trainer)

    areas = np.empty((len(trainers), EPOCHS + 1, len(PANELS)))
    for trainer, curve in zip(trainers, areas, strict=True):
        for epoch in range(EPOCHS + 1):
            if epoch:
                trainer.epoch(pairs)
            scores = trainer.scores(buyers)
            curve[epoch] = _auc(scores, bought), _auc(scores[:, is_new], bought[:, is_new])
    return areas


def draw(areas: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for panel, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for (name, (color, marker)), curve in zip(STYLES.items(), areas, strict=True):
            axes.plot(curve[:, panel], label=name, color=color, marker=marker, markersize=4)
        axes.set(title=PANELS[panel], xlabel="Epochs", xticks=range(0, EPOCHS + 1, 5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("AUC on the next four weeks")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cold_start", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--days", nargs="+", default=DAYS, help="the days to average over")
    parser.add_argument("--plot", type=Path, default=HERE.parent / "docs/images/cold-start.png")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    areas = np.mean([curves(arguments.folder, pd.Timestamp(day)) for day in arguments.days], axis=0)
    shown = (0, 1, 5, 10, EPOCHS)
    for panel, title in enumerate(PANELS):
        rows = [
            (name, *(f"{curve[epoch, panel]:.3f}" for epoch in shown))
            for name, curve in zip(STYLES, areas, strict=True)
        ]
        print_table((f"{title}, after epochs", *map(str, shown)), rows)
    draw(areas, arguments.plot)
    print(f"\nDrew {arguments.plot}")


if __name__ == "__main__":
    main()
