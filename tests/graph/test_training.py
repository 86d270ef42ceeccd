"""Whole training steps, compiled."""

import threading

import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import ACCELERATOR, DEVICES
from support.twins import assert_compiled_as_eager

on_each_device = pytest.mark.parametrize("device", DEVICES)


def classifier(device):
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(72, 16),
        nn.LayerNorm(16),
        nn.GELU(),
        nn.Linear(16, 3),
    ).to(device)


def batch(device, size=4):
    return plait.randn((size, 2, 6, 6), device=device), plait.randint(0, 3, size, device=device)


def make_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def everything(model, optimizer):
    return model.state_dict(), [p.grad for p in model.parameters()], optimizer.state_dict()


@on_each_device
@pytest.mark.parametrize("schedules_inside", [False, True])
def test_ten_steps_with_a_schedule_and_clipping_compile_once(device, schedules_inside):
    def scenario(wrap):
        model = classifier(device)
        optimizer = optim.AdamW(model.parameters(), eps=1e-3)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=10)

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if schedules_inside:
                schedule.step()
            return {"loss": loss, "norm": norm}

        seen = []
        for _ in range(10):
            seen.append((step(*batch(device)), optimizer.lr))
            if not schedules_inside:
                schedule.step()
        return seen, everything(model, optimizer)

    (step,) = assert_compiled_as_eager(scenario, 1e-4)
    assert step.compile_count == 1


@pytest.mark.parametrize("as_argument", [False, True])
def test_the_learning_rate_is_an_input(as_argument):
    w = plait.ones((), requires_grad=True)
    optimizer = optim.SGD([w], lr=1.0)

    @plait.compile
    def step(lr):
        if as_argument:
            optimizer.lr = lr
        optimizer.zero_grad()
        (w * 1).backward()
        optimizer.step()

    seen = []
    for lr in (0.5, 0.25, 0.0):
        if not as_argument:
            optimizer.lr = lr
        step(lr)
        seen.append((w.item(), optimizer.lr))
    assert (seen, step.compile_count) == ([(0.5, 0.5), (0.25, 0.25), (0.25, 0)], 1)


@on_each_device
def test_gradients_accumulate_over_calls(device):
    def scenario(wrap):
        model = classifier(device)
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        accumulate = wrap(lambda x, y: F.cross_entropy(model(x), y).backward())
        update = wrap(optimizer.step)
        for turn in range(3):
            optimizer.zero_grad(set_to_none=turn != 1)
            for _ in range(3):
                accumulate(*batch(device))
            update()
        return everything(model, optimizer)

    accumulate, update = assert_compiled_as_eager(scenario, 1e-4)
    assert (accumulate.compile_count, update.compile_count) == (2, 1)


@on_each_device
def test_a_compiled_module_works_under_eager_autograd(device):
    def scenario(wrap):
        model = wrap(classifier(device))
        optimizer = optim.SGD(model.parameters(), 0.1)
        seen = []
        for _ in range(3):
            x, y = batch(device)
            x.requires_grad = True
            optimizer.zero_grad()
            (F.cross_entropy(model(x * 2), y) + model(x * 3).mean()).backward()
            optimizer.step()
            seen.append(x.grad)
        return seen, everything(model, optimizer)

    (model,) = assert_compiled_as_eager(scenario, 1e-4)
    assert model.compile_count == 1


def test_modes_and_freezing_are_followed_and_remembered():
    def scenario(wrap):
        model = classifier("cpu")
        optimizer = optim.SGD(model.parameters(), 0.1)
        step = wrap(make_step(model, optimizer))
        changes = [model.train, model.eval, model.eval, model[5].train, model.train, model.eval]
        changes.append(lambda: setattr(model[0].weight, "requires_grad", False))
        changes.append(nn.ReLU)  # Making an unrelated module must compile nothing.
        losses = []
        for change in changes:
            change()
            losses.append(step(*batch("cpu")))
        return losses, everything(model, optimizer)

    (step,) = assert_compiled_as_eager(scenario, 1e-4)
    assert step.compile_count == 4


def test_moving_and_reloading_are_followed():
    def scenario(wrap):
        model = classifier("cpu")
        optimizer = optim.Adam(model.parameters(), eps=1e-3)
        step = wrap(make_step(model, optimizer))
        step(*batch("cpu"))
        saved = {key: value.copy() for key, value in optimizer.state_dict().items()}
        step(*batch("cpu"))
        optimizer.load_state_dict(saved)
        step(*batch("cpu"))
        model.to(plait.float64)
        x, y = batch("cpu")
        return step(x.astype("float64"), y), everything(model, optimizer)

    assert_compiled_as_eager(scenario, 1e-4)


def test_two_optimizers_that_freeze_each_other():
    def scenario(wrap):
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        optimizers = [optim.SGD(each.parameters(), 0.1) for each in (maker, judge)]

        @wrap
        def step():
            for optimizer, frozen, sign in zip(optimizers, (judge, maker), (1, -1), strict=True):
                frozen.requires_grad_(False)
                optimizer.zero_grad()
                (sign * judge(maker(plait.randn((5, 2)))).mean()).backward()
                optimizer.step()
                frozen.requires_grad_(True)

        for _ in range(3):
            step()
        return maker.state_dict(), judge.state_dict(), maker.weight.requires_grad

    assert assert_compiled_as_eager(scenario)[0].compile_count == 1


@on_each_device
def test_mixed_precision_with_loss_scaling(device):
    def scenario(wrap):
        model = classifier(device)
        optimizer = optim.SGD(model.parameters(), 0.05)
        scaler = plait.amp.GradScaler(
            init_scale=2.0**40, backoff_factor=2.0**-34, growth_interval=4
        )

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            with plait.autocast("float16"):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return [step(*batch(device)) for _ in range(10)], model.state_dict(), scaler.state_dict()

    assert assert_compiled_as_eager(scenario, 3e-2)[0].compile_count == 1


@on_each_device
def test_a_bad_label_raises_and_spoils_nothing(device):
    model = classifier(device)
    optimizer = optim.AdamW(model.parameters())
    train = make_step(model, optimizer)
    # Labels that the function computes are checked only when its program runs.
    step = plait.compile(lambda x, y: train(x, y * 1))
    x, y = batch(device)
    step(x, y)

    def state():
        lasting = model.state_dict() | optimizer.state_dict()
        return {key: value.tolist() for key, value in lasting.items() if "tracked" not in key}

    before = state()
    with pytest.raises(IndexError, match=r"cross_entropy.* 3\b"):
        step(x, y * 0 + 3).item()
    assert state() == before
    assert model[1].num_batches_tracked.item() in (1, 2)
    assert step(x, y).item() > 0
    assert state() != before


@on_each_device
def test_a_running_total_that_a_bad_batch_spoils_does_not_stop_training(device):
    model, total = nn.Linear(2, 3).to(device), plait.zeros((), device=device)
    eager_step = make_step(model, optim.SGD(model.parameters(), 0.5))

    @plait.compile
    def step(x, y):
        nonlocal total
        loss = eager_step(x, y)
        total += loss.detach()
        return loss

    x, y = plait.ones((1, 2), device=device), plait.asarray([1], device=device)
    with pytest.raises(IndexError):
        step(x, y + 6).item()
    assert step(x, y).item() > step(x, y).item() > step(x, y).item()


def test_a_step_over_two_devices():
    def scenario(wrap):
        first, second = nn.Linear(3, 4), nn.Linear(4, 3).to(ACCELERATOR)
        optimizer = optim.Adam([*first.parameters(), *second.parameters()], eps=1e-3)
        step = wrap(make_step(lambda x: second(first(x).to(ACCELERATOR)).to("cpu"), optimizer))
        losses = [step(plait.randn((5, 3)), plait.randint(0, 3, 5)) for _ in range(4)]
        return losses, first.state_dict(), second.state_dict()

    assert_compiled_as_eager(scenario)


@on_each_device
def test_threads_call_one_compiled_model(device):
    model = classifier(device).eval()
    compiled = plait.compile(model)
    inputs = [batch(device)[0] for _ in range(8)]
    errors = {}

    @plait.no_grad()
    def work(index):
        x = inputs[index]
        errors[index] = max(abs(compiled(x) - model(x)).max().item() for _ in range(10))

    threads = [threading.Thread(target=work, args=(i,)) for i in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 8
    assert max(errors.values()) < 1e-5
