"""Forecasts, recomputation and limits."""

import gc
import re

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import DEVICES


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(4 * width, width),
        )

    def forward(self, x):
        return x + self.layers(x)


def allocated(device):
    gc.collect()
    plait.synchronize()
    return plait.memory_stats(device).allocated_bytes


def training(device, rows=512, **options):
    plait.manual_seed(0)
    model = nn.Sequential(*(Block(32) for _ in range(8)), nn.Linear(32, 8)).to(device)
    optimizer = optim.AdamW(model.parameters())

    @plait.compile(**options)
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return (
        model,
        step,
        (plait.randn((rows, 32), device=device), plait.randint(0, 8, rows, device=device)),
    )


def test_the_forecast_allocates_nothing_and_is_borne_out():
    before = allocated("cpu")
    _, step, batch = training("cpu", rows=4096)
    held = allocated("cpu")
    forecast = step.memory(*batch)
    assert allocated("cpu") - held < 1024
    assert forecast.state_bytes > 2 * forecast.parameter_bytes == 2 * forecast.gradient_bytes
    plait.empty_cache()
    for _ in range(3):
        step(*batch)
    assert plait.memory_stats().peak_bytes - before == pytest.approx(forecast.peak_bytes, rel=0.02)
    assert step.compile_count == 1


def convolution(channels=64, dtype="float32", **options):
    shapes = [(4, channels, 14, 14), (channels, channels // options.get("groups", 1), 3, 3)]
    return lambda x, weight: F.conv2d(x, weight, padding=1, **options), shapes, dtype


WORKSPACES = {
    "winograd": convolution(),
    "direct": convolution(stride=2),
    "library": convolution(channels=40),
    "grouped": convolution(groups=4),
    "unfolded": convolution(dtype="float64"),
    "packed": (F.linear, [(256, 256), (256, 256)], "float32"),
    "bias": (F.linear, [(65, 1), (3000, 1), (3000,)], "float32"),
    "long sum": (plait.matmul, [(100, 8200), (8200, 100)], "float32"),
    "strided": (lambda a, b: a[::2, ::2] @ b, [(200, 200), (100, 100)], "float64"),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), [(2, 2, 200, 16)], "float32"),
    "folded": (F.conv2d, [(4, 1, 30, 64), (100, 1, 4, 64)], "float32"),
    "one output": (F.linear, [(600, 512), (1, 512), (1,)], "float32"),
    "layer norm": (lambda x: F.layer_norm(x, (30000,)), [(4, 30000)], "float32"),
    "group norm": (lambda x: F.group_norm(x, 8), [(64, 512, 4)], "float32"),
    "dropout": (lambda x: F.dropout(x.T), [(300, 300)], "float32"),
}


@pytest.mark.parametrize("name", WORKSPACES)
@pytest.mark.parametrize("backward", [False, True])
def test_the_forecast_counts_workspace_on_the_cpu(name, backward):
    function, shapes, dtype = WORKSPACES[name]

    @plait.compile
    def step(*arguments):
        result = function(*arguments)
        return plait.grad(result, arguments, result.detach()) if backward else result

    # How many threads hold their memory at one moment is up to chance.
    plait.set_num_threads(1)
    before = allocated("cpu")
    arguments = [plait.randn(shape, dtype=dtype, requires_grad=backward) for shape in shapes]
    forecast = step.memory(*arguments)
    plait.empty_cache()
    step(*arguments)
    assert plait.memory_stats().peak_bytes - before == pytest.approx(forecast.peak_bytes, rel=0.02)


@pytest.mark.parametrize("device", DEVICES)
def test_recomputing_changes_no_bit(device):
    def run(**options):
        model, step, batch = training(device, **options)
        losses = [step(*batch).numpy() for _ in range(2)]
        return step.memory(*batch), [*losses, *(p.numpy() for p in model.parameters())]

    free, expected = run()
    limit = free.peak_bytes - free.activation_bytes * 6 // 10
    fitted, actual = run(memory_limit=limit)
    assert fitted.peak_bytes <= limit
    for own, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(own, other)


def test_a_refusal_names_a_limit_that_works():
    _, step, batch = training("cpu", memory_limit="1k")
    with pytest.raises(MemoryError, match=r"does not fit in 1\.0 KiB") as caught:
        step(*batch)
    smallest = int(re.search(r"(\d+) bytes", str(caught.value))[1])
    _, step, batch = training("cpu", memory_limit=smallest)
    assert step.memory(*batch).peak_bytes <= smallest
    assert np.isfinite(step(*batch).item())


@pytest.mark.parametrize("device", DEVICES)
def test_a_step_fits_itself_to_the_devices_limit(device):
    _, step, batch = training(device)
    free = step.memory(*batch)
    del step, batch, _
    plait.set_memory_limit(device, allocated(device) + free.peak_bytes - free.activation_bytes // 2)
    try:
        _, step, batch = training(device)
        assert np.isfinite([step(*batch).item() for _ in range(3)]).all()
        assert step.memory(*batch).activation_bytes <= free.activation_bytes // 2
    finally:
        plait.set_memory_limit(device, None)


def test_the_gradient_of_logits_takes_their_memory():
    plait.manual_seed(0)
    head, x, y = nn.Linear(4, 1003), plait.randn((256, 4)), plait.randint(0, 1003, (256,))
    y[3] = -100

    def gradient(x, y):
        return plait.grad(F.cross_entropy(head(x), y, label_smoothing=0.1), [head.weight])[0]

    compiled = plait.compile(gradient)
    assert compiled.memory(x, y).activation_bytes < 1.2 * 256 * 1003 * 4
    np.testing.assert_allclose(compiled(x, y), gradient(x, y), atol=1e-7)
