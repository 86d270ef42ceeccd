"""Optimizers and schedules as PyTorch's users write them, and a small run to try them in."""

import math

import plait
from plait import nn, optim
from plait.optim import lr_scheduler


class PlainAdam(optim.Optimizer):
    """Its state is made lazily, and has a Python count. Its constructor takes no store."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @plait.no_grad()
    def step(self, closure=None):
        loss = None
        if closure is not None:
            with plait.enable_grad():
                loss = closure()
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p]
                if len(state) == 0:
                    state["step"] = 0
                    state["exp_avg"] = plait.zeros_like(p)
                    state["exp_avg_sq"] = plait.zeros_like(p)
                state["step"] += 1
                state["exp_avg"] += (1 - beta1) * (p.grad - state["exp_avg"])
                state["exp_avg_sq"] = beta2 * state["exp_avg_sq"] + (1 - beta2) * p.grad**2
                root = plait.sqrt(state["exp_avg_sq"] / (1 - beta2 ** state["step"])) + group["eps"]
                p -= group["lr"] / (1 - beta1 ** state["step"]) * state["exp_avg"] / root
        return loss


class AveragingAdamW(optim.AdamW):
    """After each built-in step it pulls the weights towards their running mean."""

    @plait.no_grad()
    def step(self, closure=None):
        loss = super().step(closure)
        for group in self.param_groups:
            group["calls"] = group.get("calls", 0) + 1
            for p in group["params"]:
                if p.grad is not None:
                    mean = self.state[p].setdefault("mean", p.detach().copy())
                    mean += (p - mean) / group["calls"]
                    p += 0.1 * (mean - p)
        return loss


class InverseRoot(lr_scheduler.LRScheduler):
    def __init__(self, optimizer, offset=1, last_epoch=-1):
        self.offset = offset
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        return [base / math.sqrt(self.offset + self.last_epoch) for base in self.base_lrs]


class Halving(lr_scheduler.LRScheduler):
    """It carries on from the rates that it finds."""

    def get_lr(self):
        return [g["lr"] / 2 if self.last_epoch else g["lr"] for g in self.optimizer.param_groups]


class WarmStepLR(lr_scheduler.StepLR):
    def __init__(self, optimizer, warm_up=2):
        self.warm_up = warm_up
        super().__init__(optimizer, 3, 0.5)

    def get_lr(self):
        return [lr * min(1, (self.last_epoch + 1) / self.warm_up) for lr in super().get_lr()]


KINDS = [PlainAdam, AveragingAdamW]


class Run:
    """A model, an optimizer and a schedule, with a step that trains on numbered batches."""

    def __init__(self, kind, schedule=InverseRoot, lr=0.05, seed=0, device="cpu"):
        plait.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.model.to(device, plait.float64)
        first, last = (list(self.model[i].parameters()) for i in (0, 2))
        self.optimizer = kind([{"params": first}, {"params": last, "lr": lr / 2}], lr)
        self.schedule = schedule(self.optimizer)

    @property
    def objects(self):
        return {"model": self.model, "optimizer": self.optimizer, "schedule": self.schedule}

    def batch(self, number):
        values = plait.arange(24, dtype=plait.float64, device=self.model[0].weight.device)
        return plait.sin(values * (number + 1)).reshape((8, 3))

    def loss(self, x):
        return ((self.model(x)[:, 0] - x[:, 0] * x[:, 1]) ** 2).mean()

    def step(self, x):
        self.optimizer.zero_grad()
        self.loss(x).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.schedule.step()

    def train(self, numbers, wrap=lambda step: step):
        step = wrap(self.step)
        for number in numbers:
            step(self.batch(number))
        return self

    def weights(self):
        return [x for p in self.model.parameters() for x in p.detach().numpy().ravel().tolist()]
