import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest

import plait
from plait import nn
from support.devices import ACCELERATOR


class Scale(nn.Module):
    def __init__(self, value=2.0):
        super().__init__()
        self.factor = nn.Parameter(plait.full((2,), value))
        self.register_buffer("calls", plait.zeros((), dtype=plait.int64))
        self.register_buffer("cache", plait.zeros((1,)), persistent=False)

    def forward(self, x):
        return x * self.factor


def two_scales():
    return nn.Sequential(OrderedDict(first=Scale(2.0), second=Scale(3.0)))


def names(pairs):
    return [name for name, _ in pairs]


def values(tensor):
    return tensor.detach().numpy().tolist()


def test_a_parameter_is_a_leaf_that_shares_memory():
    source = plait.ones((2,), requires_grad=True) * 2
    parameter = nn.Parameter(source)
    assert parameter.is_leaf and parameter.requires_grad
    assert type(parameter * 2) is plait.Tensor
    nn.init.zeros_(parameter)
    assert values(source) == [0, 0]
    assert not nn.Parameter(source, requires_grad=False).requires_grad
    with pytest.raises(TypeError, match="floating"):
        nn.Parameter(plait.arange(3))


def test_members_are_listed_in_order_and_are_plain_attributes():
    model = two_scales()
    assert names(model.named_parameters()) == ["first.factor", "second.factor"]
    assert names(model.first.named_buffers(prefix="a")) == ["a.calls", "a.cache"]
    assert names(model.named_modules()) == ["", "first", "second"]
    assert list(model.parameters(recurse=False)) == []
    assert vars(model.first)["factor"] is next(model.parameters())
    assert model.get_submodule("second") is model.second
    with pytest.raises(AttributeError, match="Scale has no child 'factor'"):
        model.get_submodule("first.factor")


def test_assignment_and_deletion_keep_the_lists_true():
    scale = Scale()
    scale.calls = replacement = plait.ones(())
    scale.cache = plait.ones((3,))
    assert scale.state_dict(keep_vars=True)["calls"] is replacement
    scale.factor = None
    assert list(scale.state_dict()) == ["calls"]
    scale.calls = nn.Parameter(plait.ones(()))
    del scale.cache
    assert (names(scale.named_parameters()), list(scale.buffers())) == (["calls"], [])
    assert not hasattr(scale, "cache")
    with pytest.raises(AttributeError):
        del scale.cache


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda m: setattr(m, "factor", plait.ones((2,))), TypeError, "must be a Parameter"),
        (lambda m: setattr(m, "calls", 3), TypeError, "must be a Tensor or None; received int"),
        (lambda m: setattr(m, "train", Scale()), KeyError, "taken by Module"),
        (lambda m: m.register_buffer("factor", None), KeyError, "'factor' is taken"),
        (lambda m: m.register_parameter("a.b", None), KeyError, "dot"),
        (lambda m: m.add_module("child", len), TypeError, "must be a Module"),
        (lambda m: m.add_module(3, Scale()), TypeError, "must be a str"),
        (lambda m: m.train("eval"), TypeError, "must be a bool"),
        (lambda m: m.to(plait.int32), TypeError, "floating one, not int32"),
        (lambda m: m.to(plait.float16, plait.float64), TypeError, "a device and a dtype"),
        (lambda m: m.to("nowhere"), ValueError, "nowhere"),
    ],
)
def test_bad_changes_are_refused(change, error, message):
    scale = Scale()
    with pytest.raises(error, match=message):
        change(scale)
    assert list(scale.state_dict()) == ["factor", "calls"]


def test_forgetting_the_base_constructor_is_explained():
    class Forgetful(nn.Module):
        def __init__(self, child=None):
            self.child = child

    for use in (lambda: Forgetful(Scale()), lambda: Forgetful()(1), Forgetful().state_dict):
        with pytest.raises(AttributeError, match=r"Forgetful.__init__ must call super\(\)"):
            use()


def test_a_property_sees_assignments():
    class Wrapper(nn.Module):
        head = property(lambda self: self.inner, lambda self, new: setattr(self, "inner", new))

    wrapper = Wrapper()
    wrapper.head = Scale()
    assert names(wrapper.named_children()) == ["inner"]


def test_modes_follow_a_childs_own_train():
    class AlwaysEvaluating(Scale):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Scale(), AlwaysEvaluating())
    assert [m.training for m in model.eval().modules()] == [False, False, False]
    assert [m.training for m in model.train().modules()] == [True, True, False]
    visited = []
    assert model.apply(visited.append) is model
    assert visited == [model[0], model[1], model]


def test_freezing_and_zeroing_gradients():
    model = two_scales()
    model.first.requires_grad_(False)
    model(plait.ones((2,))).sum().backward()
    assert values(model.second.factor.grad) == [2, 2]
    model.zero_grad(set_to_none=False)
    assert model.first.factor.grad is None
    assert values(model.second.factor.grad) == [0, 0]
    model.zero_grad()
    assert model.second.factor.grad is None


def test_a_pickled_parameter_keeps_its_attributes():
    parameter = nn.Parameter(plait.ones(2))
    parameter.lr_mult = 0.1
    assert pickle.loads(pickle.dumps(parameter)).lr_mult == 0.1


@pytest.mark.parametrize(
    "transform",
    [
        lambda m: m.to(ACCELERATOR, plait.float64),
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
    ],
)
def test_tied_weights_stay_tied(transform):
    model = two_scales()
    model.second.factor = model.first.factor
    model = transform(model)
    [factor] = model.parameters()
    assert model.second.factor is factor and isinstance(factor, nn.Parameter)
    assert "second.factor" in model.state_dict()
    model(plait.ones((2,), device=factor.device)).sum().backward()
    assert values(factor.grad) == [4, 4]


def test_to_keeps_objects_and_converts_only_floats():
    scale = Scale()
    factor = scale.factor
    scale(plait.ones((2,))).sum().backward()
    scale.to(plait.float16).to(device=ACCELERATOR)
    assert scale.factor is factor
    assert factor.dtype == factor.grad.dtype == scale.cache.dtype == plait.float16
    assert (scale.calls.dtype, scale.calls.device) == (plait.int64, ACCELERATOR)


def test_copies_are_independent():
    model = two_scales()
    model.first.factor.note = ["kept"]
    deep, shallow = copy.deepcopy(model), copy.copy(model)
    nn.init.zeros_(deep.first.factor)
    del shallow.second
    assert values(model(plait.ones((2,)))) == [6, 6]
    assert shallow.first is model.first
    assert deep.first.factor.note == ["kept"]


def test_state_dict_shares_memory_outside_autograd():
    scale = Scale()
    state = scale.state_dict(prefix="scale.")
    assert list(state) == ["scale.factor", "scale.calls"]
    state["scale.factor"] += 1
    assert values(scale.factor) == [3, 3]


def test_load_takes_numpy_and_keeps_the_modules_own_tensors():
    scale = Scale().to(ACCELERATOR)
    factor = scale.factor
    assert scale.load_state_dict({"factor": np.array([5.0, 6.0]), "calls": np.int32(4)}) == ([], [])
    assert scale.factor is factor and factor.requires_grad
    assert (values(factor), factor.dtype, factor.device) == ([5, 6], plait.float32, ACCELERATOR)
    assert scale.calls.item() == 4


def test_a_failed_load_lists_every_fault_and_writes_nothing():
    model = two_scales()
    state = {"first.factor": np.zeros(2), "second.factor": np.zeros(1), "x": "?", "y": None}
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines()[1:] == [
        "  missing keys: 'first.calls', 'second.calls'",
        "  unexpected keys: 'x', 'y'",
        "  'second.factor' has shape (1,) in the state and (2,) in the module",
    ]
    with pytest.raises(RuntimeError, match=r"second\.factor"):
        model.load_state_dict(state, strict=False)
    for bad in ([1, 2], np.array(["a", "b"])):
        with pytest.raises(TypeError, match=r"second\.factor"):
            model.load_state_dict({**state, "second.factor": bad}, strict=False)
    assert values(model.first.factor) == [2, 2]

    del state["second.factor"]
    keys = model.load_state_dict(state, strict=False)
    assert keys.missing_keys == ["first.calls", "second.factor", "second.calls"]
    assert keys.unexpected_keys == ["x", "y"]
    assert values(model.first.factor) == [0, 0]


def test_a_value_from_a_failed_operation_is_not_loaded():
    model = two_scales()
    one = plait.ones((), dtype=plait.int64, device=ACCELERATOR)
    state = {**model.state_dict(), "first.factor": np.zeros(2), "second.calls": one // (one - 1)}
    with pytest.raises(ZeroDivisionError, match=r"second\.calls"):
        model.load_state_dict(state)
    assert (values(model.first.factor), model.second.calls.item()) == ([2, 2], 0)


def test_load_can_swap_the_modules_own_tensors():
    model = two_scales()
    swapped = {"first.factor": model.second.factor, "second.factor": model.first.factor}
    model.load_state_dict(swapped, strict=False)
    assert [values(p) for p in model.parameters()] == [[3, 3], [2, 2]]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.first.eval(),
        lambda m: setattr(m.first, "temperature", 2),
        lambda m: delattr(m, "second"),
        lambda m: m.append(nn.ReLU()),
        lambda m: m.requires_grad_(False),
        lambda m: m.to(plait.float64),
        lambda m: m.register_forward_hook(lambda *_: None),
    ],
)
def test_a_change_makes_a_new_static_trace_and_mere_use_does_not(change):
    model = two_scales()
    compiled, x = plait.compile(model, static=True), plait.ones((2,))
    compiled(x)
    model.train().requires_grad_()(x).sum().backward()
    model.zero_grad()
    compiled(x)
    assert compiled.compile_count == 1
    change(model)
    compiled(x)
    assert compiled.compile_count == 2


def test_repr_shows_the_tree():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 3, bias=False)), nn.ReLU())
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Linear(in_features=2, out_features=3, bias=False)",
        "  )",
        "  (1): ReLU()",
        ")",
    ]
