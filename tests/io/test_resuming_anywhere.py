"""A run that is saved at any point and resumed ends with the bits of one that never saved."""

import numpy as np
import pytest

import plait
from plait import nn, optim
from support.ranks import printed_by_ranks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


class Momentum(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @plait.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                self.state[p]["v"] = self.state[p].get("v", 0) * 0.5 + p.grad
                p -= group["lr"] * self.state[p]["v"]


# An index into `Run.actions()`: a layer is frozen, and gradients wait for a step.
MID_STEP = 17


class Run:
    def __init__(self, seed, kind, wrap, order=1):
        plait.manual_seed(seed)
        self.model = nn.Sequential(
            nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 6), nn.Linear(6, 6)
        )
        parameters = list(self.model.parameters())[::order]
        self.optimizer = kind([{"params": parameters, "decay": 1.0}], lr=0.01)
        self.scaler = plait.amp.GradScaler(init_scale=4.0, growth_interval=2)
        self.objects = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}
        self.backward = wrap(self._backward)

    def _backward(self):
        self.scaler.scale((self.model(plait.randn((5, 6))) ** 2).mean()).backward()

    def _decay(self):
        group = self.optimizer.param_groups[0]
        group["decay"] *= 0.9
        group["lr"] *= group["decay"]

    def actions(self):
        step = [
            self.backward,
            self.backward,
            lambda: self.scaler.unscale_(self.optimizer),
            lambda: self.scaler.step(self.optimizer),
            self.scaler.update,
        ]
        return [
            *step,
            self._decay,
            self.optimizer.zero_grad,
            *step,
            self.optimizer.zero_grad,
            lambda: self.model[0].requires_grad_(False),
            self.model[1].eval,
            *step,
            self.optimizer.zero_grad,
            lambda: self.model[3].requires_grad_(False),
            *step,
        ]

    def run(self, start=None, stop=None):
        for action in self.actions()[start:stop]:
            action()
        state = self.model.state_dict() | self.scaler.state_dict()
        return {key: x.tolist() for key, x in state.items()}


@pytest.mark.parametrize("wrap", [lambda f: f, plait.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", [optim.AdamW, Momentum])
@pytest.mark.parametrize("has_run", [False, True], ids=["fresh", "used"])
def test_every_point_of_a_run(kind, wrap, has_run, path):
    expected = (unbroken := Run(0, kind, wrap)).run()
    for point in range(len(unbroken.actions())):
        first = Run(0, kind, wrap)
        first.run(stop=point)
        plait.save_checkpoint(path, **first.objects)
        assert first.run(start=point) == expected, point
        second = Run(1, kind, wrap, order=-1)
        second.run(stop=MID_STEP if has_run else 0)
        plait.load_checkpoint(path, **second.objects)
        assert second.run(start=point) == expected, point


def zero_by_hand(optimizer):
    for p in optimizer.param_groups[0]["params"]:
        if p.grad is not None:
            p.grad[...] = 0


CLEARINGS = {
    "dropped": lambda optimizer: optimizer.zero_grad(),
    "zeroed": lambda optimizer: optimizer.zero_grad(set_to_none=False),
    "by hand": zero_by_hand,
    "kept": lambda optimizer: None,
}


@pytest.mark.parametrize("clearing", CLEARINGS)
@pytest.mark.parametrize("is_static", [None, False, True])
def test_a_loop_that_saves_before_zero_grad_resumes_at_its_top(is_static, clearing, path):
    def train(start, saves_at=None):
        model = nn.ParameterList([nn.Parameter(plait.ones(20)) for _ in range(2)])
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

        def step(count):
            sum(plait.sin(p).sum() for p in list(model)[:count]).backward()
            optimizer.step()

        step = step if is_static is None else plait.compile(step, static=is_static)
        if start:
            plait.load_checkpoint(path, model=model, optimizer=optimizer)
        for i in range(start, 7):
            # Whether the second parameter then has zeros or no gradient shows in its momentum.
            step(2 if i < 4 else 1)
            if i == saves_at:
                plait.save_checkpoint(path, model=model, optimizer=optimizer)
            CLEARINGS[clearing](optimizer)
        return [p.tolist() for p in model]

    assert train(0) == train(0, saves_at=3)
    assert any("/gradient/" in key for key in plait.load(path)) == (clearing == "kept")
    assert train(0) == train(4, saves_at=4) == train(5)


def test_a_gradient_that_an_update_by_hand_has_used_is_not_restored(path):
    w = plait.ones(2, requires_grad=True)
    w.sum().backward()
    with plait.no_grad():
        w -= w.grad
    plait.save_checkpoint(path, w=w)
    plait.load_checkpoint(path, w=w)
    assert w.grad is None


def test_a_refused_load_leaves_the_training_state(path):
    saved, kept, twin = (Run(seed, optim.AdamW, lambda f: f) for seed in (0, 1, 1))
    saved.run(stop=1)
    plait.save_checkpoint(path, **saved.objects, z=plait.ones(2))
    plait.manual_seed(2)
    expected = twin.run()
    plait.manual_seed(2)
    kept.run(stop=MID_STEP)
    with pytest.raises(ValueError, match="shape"):
        plait.load_checkpoint(path, **kept.objects, z=plait.ones(3))
    assert kept.run(start=MID_STEP) == expected


def test_weights_taken_out_of_a_run_leave_modes_and_gradients_alone(path):
    saved = Run(0, optim.AdamW, lambda f: f)
    saved.run(stop=1)
    plait.save_checkpoint(path, **saved.objects)
    model = Run(1, optim.AdamW, lambda f: f).model.eval().requires_grad_(False)
    plait.load_checkpoint(path, model=model)
    weight = model[0].weight
    assert weight.tolist() == saved.model[0].weight.tolist()
    assert (model.training, weight.requires_grad, weight.grad) == (False, False, None)


def test_an_optimizer_of_other_parameters_is_refused(path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    plait.save_checkpoint(path, model=model, optimizer=optim.Adam(model[0].parameters()))
    with pytest.raises(ValueError, match=r"'optimizer' has the parameter 'model/1\.weight'"):
        plait.load_checkpoint(path, model=model, optimizer=optim.Adam(model[1].parameters()))


def test_parameters_outside_modules_keep_their_gradients(path):
    def make():
        return {"w": plait.ones(2, requires_grad=True), "held": {"b": nn.Parameter(plait.ones(2))}}

    first, second = make(), make()
    (2 * first["w"] + 3 * first["held"]["b"]).sum().backward()
    plait.save_checkpoint(path, **first)
    plait.load_checkpoint(path, **second)
    assert (second["w"].grad.tolist(), second["held"]["b"].grad.tolist()) == ([2, 2], [3, 3])


def test_a_failed_gradient_does_not_stop_a_save(path):
    model = nn.Linear(2, 2).to("sim:0")
    model.weight[plait.asarray([5], device="sim:0")].sum().backward()
    with pytest.raises(IndexError, match="the file was written, but"):
        plait.save_checkpoint(path, model=model)
    plait.load_checkpoint(path, model=(loaded := nn.Linear(2, 2)))
    assert (loaded.weight.tolist(), loaded.weight.grad) == (model.weight.tolist(), None)


DEFERRING = """
    plait.manual_seed(0)
    model = nn.ParameterList([nn.Parameter(plait.randn(40)) for _ in range(2)])
    optimizer = optim.SGD(model.parameters(), lr=0.1, kvstore=kv)
    state = dict(model=model, optimizer=optimizer)
    samples = plait.randn((3, 6, 40))

    def backward(batch):
        own = samples[batch, kv.rank :: kv.num_workers]
        loss = plait.sin(own * model[0]).mean()
        if batch == 1 and kv.rank == 1 % kv.num_workers:
            loss = loss + model[1].sum() * kv.num_workers
        loss.backward()

    def begin():
        backward(0)
        with optimizer.accumulate():
            backward(1)

    def finish(last_batch):
        if last_batch:
            backward(2)
        optimizer.step()
        print(*plait.concat(list(model)).tolist())
"""


@pytest.mark.parametrize("last_batch", [False, True])
def test_deferred_gradients_resume_on_any_number_of_ranks(last_batch, path):
    def weights(before, size):
        return printed_by_ranks(f"{DEFERRING}\n    {before}; finish({last_batch})", size)

    expected = weights("begin()", 2)
    assert weights(f"begin(); plait.save_checkpoint('{path}', **state)", 2) == expected
    load = f"plait.load_checkpoint('{path}', **state)"
    assert weights(load, 2) == expected
    for printed in weights(load, 1) + weights(load, 3):
        np.testing.assert_allclose(
            np.array(printed.split(), float), np.array(expected[0].split(), float), atol=1e-6
        )


def test_ranks_that_resume_just_before_a_step_average_their_statistics(path):
    script = f"""
        def make():
            model = nn.BatchNorm1d(2)
            return dict(model=model, optimizer=optim.SGD(model.parameters(), kvstore=kv))

        state = make()
        if os.path.exists("{path}"):
            plait.load_checkpoint("{path}", **state)
        else:
            state["model"](plait.full((2, 2), 10.0 * kv.rank)).mean().backward()
            plait.save_checkpoint("{path}", **state)
        state["optimizer"].step()
        print(state["model"].running_mean.tolist())
    """
    assert printed_by_ranks(script, 2) == printed_by_ranks(script, 2) == ["[0.5, 0.5]"] * 2
