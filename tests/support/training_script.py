"""Seeded random training scripts, which must not depend on ranks, compiling or resuming."""

import contextlib
import itertools
import queue
import random
import threading

import plait
from plait import nn, optim
from plait.data import ArrayDataset, DataLoader
from plait.nn import functional as F

CLASSES, TOKENS, EPOCHS = 3, 4, 2


def _flat(logits, y):
    return logits.reshape((-1, CLASSES)), y.flatten()


def _by_mask(logits, y):
    mask = (y >= 0).astype(logits.dtype)
    return (
        F.cross_entropy(*_flat(logits, y), reduction="none") * mask.flatten()
    ).sum() / mask.sum()


def _by_sample(logits, y):
    losses = [F.cross_entropy(each, labels) for each, labels in zip(logits, y, strict=True)]
    return sum(losses) / len(losses) if losses else logits.sum()


def _class_weights():
    return plait.asarray([1.0, 3.0, 9.0], dtype=plait.float64)


# Each takes the logits, the labels with padding, and a target like the logits.
LOSSES = {
    "padded": lambda z, y, t: F.cross_entropy(*_flat(z, y)),
    "class_weights": lambda z, y, t: F.cross_entropy(*_flat(z, y), weight=_class_weights()),
    "smoothed": lambda z, y, t: F.cross_entropy(*_flat(z, y), label_smoothing=0.1),
    "nll": lambda z, y, t: F.nll_loss(*_flat(F.log_softmax(z, -1), y)),
    "summed": lambda z, y, t: F.cross_entropy(*_flat(z, y), reduction="sum") / 50,
    "summed_by_length": lambda z, y, t: F.mse_loss(z, t, reduction="sum") / len(t),
    "summed_by_reciprocal": lambda z, y, t: -1 / max(len(t), 1) * (z * t).sum(),
    "summed_by_size": lambda z, y, t: ((z - t) ** 2).sum() / (t.shape[0] * TOKENS),
    "by_mask": lambda z, y, t: _by_mask(z, y),
    "by_sample": lambda z, y, t: _by_sample(z, y),
    "mse": lambda z, y, t: F.mse_loss(z, t),
    "huber_sum": lambda z, y, t: F.huber_loss(z, t, reduction="sum") * 0.03,
    "logistic": lambda z, y, t: F.binary_cross_entropy_with_logits(z, F.sigmoid(t)),
    "divergence": lambda z, y, t: F.kl_div(F.log_softmax(z, -1), F.softmax(t, -1), "batchmean"),
    "written_mean": lambda z, y, t: ((z - t) ** 2).mean(),
    "written_sum": lambda z, y, t: ((z - t) ** 2).sum() * 0.03,
    "sum_of_means": lambda z, y, t: ((z - t) ** 2).mean(0).sum(),
}
# These read values, which a compiled function cannot.
EAGER_LOSSES = {
    "selected": lambda z, y, t: F.l1_loss(z[y >= 0], t[y >= 0]),
    "by_item": lambda z, y, t: (
        F.cross_entropy(*_flat(z, y), reduction="sum") / (y >= 0).sum().item()
    ),
}


def ahead(loader):
    batches = iter(loader)
    waiting = list(itertools.islice(batches, 2))
    while waiting:
        waiting.extend(itertools.islice(batches, 1))
        yield waiting.pop(0)


def in_thread(loader):
    waiting = queue.Queue()

    def read():
        for batch in loader:
            waiting.put(batch)
        waiting.put(None)

    threading.Thread(target=read).start()
    yield from iter(waiting.get, None)


WRAPPERS = [iter, list, ahead, in_thread]


class TrainingScript:
    def __init__(self, seed, kv=None, has_dropout=False):
        choose = random.Random(seed)
        plait.manual_seed(seed)
        count, batch_size = choose.randint(7, 13), choose.randint(2, 5)
        labels = plait.randint(0, CLASSES, (count, TOKENS))
        padded = plait.where(plait.arange(TOKENS) < plait.randint(1, 5, (count, 1)), labels, -100)
        x, target = (plait.randn((count, TOKENS, n), dtype=plait.float64) for n in (5, CLASSES))
        samples = ArrayDataset(x, padded, target)

        self.is_compiled = choose.random() < 0.5
        losses = LOSSES if self.is_compiled else LOSSES | EAGER_LOSSES
        names = choose.sample(sorted(set(losses) - {"by_sample"}), choose.randint(1, 3))
        self.names = ["by_sample"] if choose.random() < 0.06 else names
        self.losses = [losses[name] for name in self.names]
        self.decay = choose.choice([0, 0.01])
        self.wrapper = choose.choice(WRAPPERS)
        self.micro_batches = choose.randint(1, 3)
        self.defers_reduction = choose.random() < 0.5
        self.inner_loop = choose.choice([None, "whole", "broken"])
        self.is_zipped = choose.random() < 0.3 and self.names != ["by_sample"]

        norm = nn.SyncBatchNorm(TOKENS) if choose.random() < 0.4 else nn.Identity()
        self.model = nn.Sequential(
            nn.Linear(5, 6), norm, nn.Tanh(), nn.Dropout(0.2 * has_dropout), nn.Linear(6, CLASSES)
        ).to(plait.float64)
        self.optimizer = optim.SGD(self.model.parameters(), 0.05, momentum=0.9, kvstore=kv)
        self.loader = DataLoader(samples, batch_size, shuffle=True, kvstore=kv)
        twice = ArrayDataset(*(plait.concat([each, each]) for each in (x, padded, target)))
        self.second = DataLoader(twice, 2 * batch_size, shuffle=True, kvstore=kv)
        self.validation = DataLoader(samples, 4, kvstore=kv)
        self.progress = {"passes": 0}
        self.total_passes = EPOCHS * len(self.loader)

    def __repr__(self):
        hidden = ("model", "optimizer", "loader", "second", "validation", "losses")
        return str({name: value for name, value in vars(self).items() if name not in hidden})

    def state(self):
        names = ("model", "optimizer", "loader", "second", "progress")
        return {name: getattr(self, name) for name in names}

    def backward(self, batches):
        loss = self.decay * (self.model[0].weight ** 2).sum()
        for x, y, target in batches:
            logits = self.model(x)
            for each in self.losses:
                loss += each(logits, y, target)
        (loss / self.micro_batches).backward()

    def run(self, after_pass=lambda passes: None):
        backward = plait.compile(self.backward) if self.is_compiled else self.backward
        loaders = [self.loader, self.second] if self.is_zipped else [self.loader]
        while self.progress["passes"] < self.total_passes:
            for batches in zip(*map(self.wrapper, loaders), strict=True):
                for _ in self.validation if self.inner_loop else ():
                    if self.inner_loop == "broken":
                        break
                self.progress["passes"] += 1
                passes = self.progress["passes"]
                takes_step = passes % self.micro_batches == 0 or passes == self.total_passes
                defers = self.defers_reduction and not takes_step
                with self.optimizer.accumulate() if defers else contextlib.nullcontext():
                    backward(batches)
                if takes_step:
                    self.optimizer.step()
                    self.optimizer.zero_grad()
                after_pass(passes)
        return self.model.state_dict()


def unbroken_and_resumed(seed, path, kv=None):
    """The final weights of a run that saves after a random pass, and of one that goes on there."""
    script = TrainingScript(seed, kv, has_dropout=True)
    moment = random.Random(seed).randint(1, script.total_passes)
    unbroken = script.run(
        lambda passes: passes == moment and plait.save_checkpoint(path, **script.state())
    )
    script = TrainingScript(seed, kv, has_dropout=True)
    plait.load_checkpoint(path, **script.state())
    return unbroken, script.run()
