"""Training runs that must end alike on any number of ranks. Each returns its model."""

import contextlib

import plait
from plait import nn, optim
from plait.data import ArrayDataset, DataLoader
from plait.nn import functional as F


class Model(nn.Module):
    """Over a mebibyte in the last layers, so that it has several buckets."""

    def __init__(self):
        super().__init__()
        self.conv, self.never = nn.Conv2d(2, 3, 3), nn.Linear(2, 2)
        self.body = nn.Sequential(nn.Linear(12, 400), nn.Tanh(), nn.Linear(400, 400), nn.Tanh())
        self.rare, self.head = nn.Linear(400, 3), nn.Linear(400, 3)
        self.register_buffer("offset", plait.randn(3))

    def forward(self, x, rare=None):
        hidden = self.body(self.conv(x).reshape(len(x), -1))
        logits = self.head(hidden) + self.offset
        return logits if rare is None else logits + self.rare(hidden) * rare[:, None]


def start(kv, device, shard, kind=optim.AdamW, **options):
    """Seven samples in batches of three leave uneven shares, and then empty ones."""
    plait.manual_seed(0)
    samples = ArrayDataset(plait.randn((7, 2, 4, 4), dtype="float64"), plait.randint(0, 3, (7,)))
    plait.manual_seed(kv.rank + 1)
    model = Model().to(device, plait.float64)
    model.conv.bias.requires_grad = False
    optimizer = kind(model.parameters(), 0.01, weight_decay=0.1, kvstore=kv, shard=shard, **options)
    loader = DataLoader(samples, 3, shuffle=True, kvstore=plait.kvstore.create("dist_sync"))
    validation = DataLoader(samples, 4, kvstore=kv)

    def batches():
        for _ in range(2):
            for x, y in loader:
                for _ in validation:
                    pass
                yield x.to(device), y.to(device)

    return model, optimizer, batches()


def clipped(kv, wrap, device, shard):
    model, optimizer, batches = start(kv, device, shard)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        # Its gradient is NaN for an empty share, where the weight must still be zero.
        loss = F.cross_entropy(model(x), y)
        (loss + 0 * loss * model.head.bias.sum()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    for batch in batches:
        step(*batch)
    return model


def compiled_module(kv, wrap, device, shard):
    model, optimizer, batches = start(kv, device, shard, optim.SGD, momentum=0.9)
    forward = wrap(model)
    for x, y in batches:
        optimizer.zero_grad(set_to_none=False)
        F.cross_entropy(forward(x), y).backward()
        optimizer.step()
    return model


def sometimes_unused(kv, wrap, device, shard, set_to_none=True):
    model, optimizer, batches = start(kv, device, shard)

    @wrap
    def step(x, y, rare):
        model.zero_grad(set_to_none)
        F.cross_entropy(model(x, rare), y).backward()
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.grad = plait.clip(parameter.grad, -0.1, 0.1)
        optimizer.step()

    for x, y in batches:
        rare = x[:, 0, 0, 0] > 0.5
        step(x, y, rare if rare.any().item() else None)
    return model


def accumulated(kv, wrap, device, shard, defers):
    """`defers` says which of a step's three backward passes defer their reduction."""
    model, optimizer, batches = start(kv, device, shard)
    backward = wrap(lambda x, y: F.cross_entropy(model(x), y).backward())

    @wrap
    def update():
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()

    for number, batch in enumerate(batches):
        with optimizer.accumulate() if defers[number % 3] else contextlib.nullcontext():
            backward(*batch)
        if number % 3 == 2:
            update()
    return model


def masked(kv, wrap, device, shard):
    model, optimizer, batches = start(kv, device, shard)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        kv.set_count((y != 0).sum())
        F.cross_entropy(model(x), y, ignore_index=0).backward()
        optimizer.step()

    for x, y in batches:
        if kv.sum((y != 0).sum().item()) > 0:
            step(x, y)
    return model


def two_optimizers(kv, wrap, device, shard):
    model, everything, batches = start(kv, device, shard)
    del everything
    first = optim.SGD(model.head.parameters(), 0.1, kvstore=kv, shard=shard)
    second = optim.Adam(model.conv.parameters(), 0.01, kvstore=kv, shard=shard)
    second.add_param_group({"params": model.body.parameters(), "lr": 0.001})

    @wrap
    def step(x, y):
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        first.step()
        second.step()

    for number, batch in enumerate(batches):
        model.conv.bias.requires_grad = number >= 3
        step(*batch)
    return model


def scaled(kv, wrap, device, shard):
    """The first steps overflow, and are skipped."""
    model, optimizer, batches = start(kv, device, shard, optim.NAdam)
    scaler = plait.amp.GradScaler(init_scale=2.0**20, backoff_factor=2.0**-10, growth_interval=2)

    @wrap
    def step(x, y, boost):
        optimizer.zero_grad()
        scaler.scale(F.cross_entropy(model(x), y) * boost).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_value_(model.parameters(), 0.05)
        nn.utils.clip_grad_norm_(model.parameters(), 1, norm_type=3)
        scaler.step(optimizer)
        scaler.update()

    for number, (x, y) in enumerate(batches):
        step(x, y, plait.asarray(1e308 if number == 1 else 1, plait.float64, device=device))
    return model


class Deep(nn.Module):
    """Several partitions, with a tied head, frozen layers and adapters."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(600, 256)
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(9))
        self.norms = nn.ModuleList(nn.LayerNorm(256) for _ in range(9))

    def forward(self, ids):
        x = self.table(ids)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = x + plait.tanh(layer(norm(x)))
        return F.linear(x, self.table.weight) / 100


def deep(kv, wrap, device, shard, adapts):
    plait.manual_seed(0)
    samples = ArrayDataset(plait.randint(0, 600, (11,)), plait.randint(0, 600, (11,)))
    plait.manual_seed(kv.rank + 1)
    model = Deep().to(device, plait.float64)
    if adapts:
        nn.add_lora(model, rank=2, alpha=4, targets=["layers.1", "layers.7"])
    trained = [each for each in model.parameters() if each.requires_grad]
    groups = [
        {"params": [each for each in trained if each.ndim > 1]},
        {"params": [each for each in trained if each.ndim == 1], "weight_decay": 0},
    ]
    optimizer = optim.AdamW(groups, 0.01, eps=1e-4, kvstore=kv, shard=shard)

    @wrap
    def step(ids, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(ids), labels).backward()
        optimizer.step()

    for ids, labels in DataLoader(samples, 5, kvstore=kv):
        step(ids.to(device), labels.to(device))
        with plait.no_grad():
            model(ids.to(device))
            model.norms[3].weight.mul_(0.9)
    return model


SCENARIOS = {
    "clipped": clipped,
    "compiled_module": compiled_module,
    "sometimes_unused": sometimes_unused,
    "unused_and_zeroed": lambda *args: sometimes_unused(*args, set_to_none=False),
    "deferred_but_last": lambda *args: accumulated(*args, [True, True, False]),
    "deferred_all": lambda *args: accumulated(*args, [True, True, True]),
    "deferred_some": lambda *args: accumulated(*args, [False, True, False]),
    "masked": masked,
    "two_optimizers": two_optimizers,
    "scaled": scaled,
    "tied": lambda *args: deep(*args, adapts=False),
    "adapted": lambda *args: deep(*args, adapts=True),
}
MODES = {"eager": lambda function: function, "compiled": plait.compile}
