"""An optimizer of your own: Lion, from "Symbolic Discovery of Optimization Algorithms".

    python example/lion.py
    plait launch -n 2 example/lion.py

It trains a small classifier in a compiled step, under a built-in schedule.
"""

from collections.abc import Callable
from typing import Any

import plait
from plait import Tensor, nn, optim
from plait.kvstore import KVStore
from plait.nn import functional as F


class Lion(optim.Optimizer):
    """Steps along the sign of a blend of the gradient and its running mean."""

    def __init__(
        self, params: Any, lr: float = 1e-4, decay: float = 0, kvstore: KVStore | None = None
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.99), "decay": decay}, kvstore=kvstore)

    @plait.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = plait.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            lr, (beta1, beta2) = group["lr"], group["betas"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                if not self.state[p]:
                    self.state[p]["mean"] = plait.zeros_like(p)
                mean = self.state[p]["mean"]
                p -= lr * (plait.sign(beta1 * mean + (1 - beta1) * p.grad) + group["decay"] * p)
                mean += (1 - beta2) * (p.grad - mean)
        return loss


def main() -> None:
    kv = plait.kvstore.create("dist_sync")
    plait.manual_seed(0)
    points = plait.randn((4096, 2))
    is_inside = ((points**2).sum(axis=1) < 1.4).astype(plait.int64)
    dataset = plait.data.ArrayDataset(points, is_inside)
    loader = plait.data.DataLoader(dataset, 128, shuffle=True, kvstore=kv)

    epochs = 10
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = Lion(model.parameters(), lr=1e-2, decay=0.01, kvstore=kv)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))

    @plait.compile
    def train(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        schedule.step()

    for epoch in range(1, epochs + 1):
        for x, y in loader:
            train(x, y)
        accuracy = (model(points).argmax(axis=1) == is_inside).mean().item()
        if kv.rank == 0:
            print(f"epoch {epoch}: accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
