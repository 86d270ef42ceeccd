"""The training runs whose checkpoints are in tests/io/checkpoint_files/released/.

They stand for users' programs, so what they compute never changes. Under `plait launch -n 2`,
`released_runs.py FOLDER` resumes the runs of two ranks and saves each rank's results in FOLDER.
"""

import random
import sys
from pathlib import Path

import numpy as np

import plait
from plait import nn, optim
from plait.nn import functional as F
from plait.optim import lr_scheduler as schedules

KEPT = Path(__file__).parents[1] / "io/checkpoint_files/released"
# An epoch has 4 batches, so a run is saved in the middle of its second and ends in its third.
STEPS_BEFORE, STEPS_AFTER = 6, 5

OPTIMIZERS = {
    "sgd": (optim.SGD, {"momentum": 0.8, "dampening": 0.1, "weight_decay": 0.03}),
    "nesterov": (optim.SGD, {"momentum": 0.7, "nesterov": True, "maximize": True}),
    "adam": (optim.Adam, {"betas": (0.8, 0.6), "eps": 1e-3, "weight_decay": 0.03, "amsgrad": True}),
    "adamw": (optim.AdamW, {"betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    "rmsprop": (
        optim.RMSprop,
        {"alpha": 0.9, "eps": 1e-2, "weight_decay": 0.03, "momentum": 0.5, "centered": True},
    ),
    "adagrad": (
        optim.Adagrad,
        {"lr_decay": 0.05, "weight_decay": 0.03, "initial_accumulator_value": 0.2, "eps": 1e-2},
    ),
    "lamb": (optim.LAMB, {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    "muon": (
        optim.Muon,
        {
            "weight_decay": 0.2,
            "momentum": 0.8,
            "nesterov": False,
            "ns_coefficients": (2.0, -1.5, 0.5),
            "ns_steps": 3,
            "adjust_lr_fn": "match_rms_adamw",
        },
    ),
}
# Each still changes the rates after the checkpoint.
SCHEDULES = {
    "step": lambda of: schedules.StepLR(of, 4, 0.6),
    "multistep": lambda of: schedules.MultiStepLR(of, [2, 8], 0.7),
    "exponential": lambda of: schedules.ExponentialLR(of, 0.9),
    "constant": lambda of: schedules.ConstantLR(of, 0.4, 8),
    "linear": lambda of: schedules.LinearLR(of, 0.2, 0.9, 9),
    "cosine": lambda of: schedules.CosineAnnealingLR(of, 14, 0.004),
    "lambda": lambda of: schedules.LambdaLR(of, [lambda n: 1 / (1 + n), lambda n: 0.9**n]),
    "onecycle": lambda of: schedules.OneCycleLR(
        of, [0.05, 0.03], 16, pct_start=0.5, base_momentum=0.6, max_momentum=0.8, div_factor=5
    ),
    "sequential": lambda of: schedules.SequentialLR(
        of,
        [
            schedules.LinearLR(of, 0.3, total_iters=3),
            schedules.ExponentialLR(of, 0.8),
            schedules.CosineAnnealingLR(of, 6),
        ],
        [3, 8],
    ),
}
# A run's name is PLACE-OPTIMIZER-SCHEDULE. The optimizer is "alone" in one process, "parallel" with
# `kvstore=`, or "served" by `kv.set_optimizer`.
ONE_PROCESS = (
    "alone-sgd-step",
    "alone-nesterov-multistep",
    "alone-adam-exponential",
    "alone-adamw-onecycle",
    "alone-rmsprop-constant",
    "alone-adagrad-linear",
    "alone-lamb-cosine",
    "alone-muon-lambda",
    "alone-sgd-sequential",
)
TWO_RANKS = (
    "parallel-adamw-onecycle",
    "parallel-muon-cosine",
    "served-sgd-step",
    "served-adam-linear",
)


class Samples:
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return np.sin(np.arange(1, 5, dtype=np.float32) * (index + 1)), index % 3


class Run:
    """One that `is_blank` has other weights, seeds and settings, which a checkpoint must mend."""

    def __init__(self, name, is_blank):
        place, optimizer_name, schedule_name = name.split("-")
        self.kv = kv = None if place == "alone" else plait.kvstore.create("dist_sync")
        self.is_served = place == "served"
        seed = 10 * is_blank + (kv.rank if kv else 0)
        plait.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        # A bias before the norm would have a gradient of rounding errors alone.
        self.model = model = nn.Sequential(
            nn.Linear(4, 5, bias=False),
            nn.BatchNorm1d(5),
            nn.Tanh(),
            nn.Dropout(0.25),
            nn.Linear(5, 3),
        )
        kind, settings = OPTIMIZERS[optimizer_name]
        first, second = [model[0].weight], [model[4].weight]
        if kind is not optim.Muon:
            second += [model[4].bias, *model[1].parameters()]
        groups = [{"params": first}, {"params": second}]
        if not is_blank:
            groups[1] |= {"lr": 0.02, "weight_decay": 0.1}
        options = {} if is_blank else {"lr": 0.04, **settings}
        self.optimizer = kind(groups, **options, kvstore=kv if place == "parallel" else None)
        self.schedule = SCHEDULES[schedule_name](self.optimizer)
        self.loader = plait.data.DataLoader(Samples(), 8, shuffle=True, kvstore=kv)
        self.objects = {
            "model": model,
            "optimizer": self.optimizer,
            "schedule": self.schedule,
            "loader": self.loader,
        }
        if self.is_served:
            self.keys, self.weights = map(list, zip(*model.named_parameters(), strict=True))
            kv.broadcast(self.keys, self.weights, out=self.weights)
            kv.set_optimizer(self.optimizer)
            self.objects["kv"] = kv
        else:
            scaling = (
                {} if is_blank else {"init_scale": 64, "growth_factor": 4, "growth_interval": 4}
            )
            self.scaler = self.objects["scaler"] = plait.amp.GradScaler(**scaling)

    def step(self, x, y):
        self.model.zero_grad()
        loss = F.cross_entropy(self.model(x), y)
        if self.is_served:
            loss.backward()
            self.kv.pushpull(self.keys, [each.grad for each in self.weights], out=self.weights)
        else:
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def train(self, steps, wrap=lambda step: step):
        step = wrap(self.step)
        while True:
            for x, y in self.loader:
                step(x + 0.1 * (random.random() - np.random.random()), y)
                self.schedule.step()
                steps -= 1
                if steps == 0:
                    return

    def results(self):
        position = [self.loader.epoch, self.loader.state.batches_consumed]
        results = {
            **self.model.state_dict(),
            "rates": plait.asarray([group["lr"] for group in self.optimizer.param_groups]),
            "position": plait.asarray([*position, self.schedule.last_epoch]),
        }
        if not self.is_served:
            results["scale"] = plait.asarray(self.scaler.get_scale())
        return results


def resume(name, path=None):
    run = Run(name, is_blank=True)
    rest = plait.load_checkpoint(path or KEPT / f"{name}.ckpt", **run.objects)
    assert rest == {"step": STEPS_BEFORE, "notes": {"name": name, "best": (0.5, None)}}, rest
    return run


if __name__ == "__main__":
    for name in TWO_RANKS:
        run = resume(name)
        run.train(STEPS_AFTER)
        plait.save(run.results(), Path(sys.argv[1], f"{name}.{run.kv.rank}.safetensors"))
