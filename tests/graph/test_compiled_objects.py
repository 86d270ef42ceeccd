"""A compiled module or method acts as the original does."""

import copy
import gc
import pickle
import weakref

import pytest

import plait
from plait import nn

default_and_static = pytest.mark.parametrize("static", [False, True])
COPIES = [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
ONE = plait.ones(())


class Scaler(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.memory = factor, "its own"
        self.shift = nn.Parameter(plait.zeros(()))

    def forward(self, x):
        return x * self.factor + self.shift

    @plait.compile
    def twice(self, x):
        return self(self(x))

    @plait.compile(static=True)
    def thrice(self, x):
        return x * self.factor**3

    def state_dict(self, **options):
        return super().state_dict(**options) | {"factor": plait.asarray(self.factor)}


@plait.compile
def double(x):
    return x * 2


@default_and_static
def test_a_module_keeps_its_class_methods_and_attributes(static):
    original = Scaler(2)
    compiled = plait.compile(original, static=static)
    assert isinstance(compiled, Scaler)
    assert (repr(compiled), compiled.memory) == (repr(original), "its own")
    assert list(compiled.state_dict()) == ["shift", "factor"]
    assert compiled(ONE).item() == 2
    compiled.apply(lambda module: setattr(module, "factor", 3))
    assert (compiled(ONE).item(), original(ONE).item()) == (3, 3)
    with compiled.register_forward_hook(lambda module, _, y: y + (module is compiled)):
        assert compiled.eval()(ONE).item() == 4
    assert not original.training
    assert compiled.compile_count > 0


def test_containers_and_children():
    compiled = plait.compile(nn.Sequential(plait.compile(nn.Linear(2, 2)), nn.ReLU(), nn.Tanh()))
    assert (len(compiled), len(compiled[1:])) == (3, 2)
    assert [isinstance(each, nn.Linear) for each in compiled.modules()] == [0, 1, 0, 0]
    assert list(compiled.state_dict()) == ["0.weight", "0.bias"]
    x = plait.randn((3, 2))
    assert plait.trace(compiled, x).cut("0")(x).tolist() == compiled[0](x).tolist()


@default_and_static
@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_of_a_module_is_compiled_and_on_its_own(duplicate, static):
    compiled = plait.compile(Scaler(2), static=static)
    assert [f(ONE).item() for f in (compiled, compiled.twice, compiled.thrice)] == [2, 4, 8]
    twin = duplicate(compiled)
    twin.factor = 3
    assert [f(ONE).item() for f in (twin, twin.twice, twin.thrice)] == [3, 9, 27]
    assert [f(ONE).item() for f in (compiled, compiled.twice, compiled.thrice)] == [2, 4, 8]
    assert twin.compile_count == 1


@pytest.mark.parametrize("duplicate", COPIES)
def test_functions_and_bound_methods_copy(duplicate):
    functions = double, Scaler(3).twice, Scaler(2).thrice, plait.compile(Scaler(5).forward)
    assert [duplicate(each)(ONE).item() for each in functions] == [2, 9, 8, 5]


@default_and_static
def test_a_method_is_overridden_and_reached_by_super(static):
    class Base(nn.Module):
        @plait.compile(static=static)
        def forward(self, x):
            return x * 2

    class Plain(Base):
        def forward(self, x):
            return super().forward(x) + 10

    class Both(Plain):
        @plait.compile(static=static)
        def forward(self, x):
            return super().forward(x) + 100

    assert [net(ONE).item() for net in [Base(), Plain(), Both()] * 2] == [2, 12, 112] * 2


def test_a_method_lets_its_instance_go():
    scaler = Scaler(2)
    assert (scaler.twice(ONE).item(), scaler.thrice(ONE).item()) == (4, 8)
    alive = weakref.ref(scaler)
    del scaler
    gc.collect()
    assert alive() is None


def test_compiling_a_module_registers_no_class():
    registry = {}

    class Registered(nn.Module):
        def __init_subclass__(cls, name):
            registry[name] = cls

    class Net(Registered, name="net"):
        def forward(self, x):
            return x + 1

    assert plait.compile(Net())(plait.ones(())).item() == 2
    assert registry == {"net": Net}


def test_a_compiled_module_shares_slots():
    class Scale(nn.Module):
        __slots__ = ("factor",)

        def forward(self, x):
            return x * self.factor

    compiled = plait.compile(Scale())
    compiled.factor = 5
    assert (compiled.factor, compiled(plait.ones(())).item()) == (5, 5)


def test_a_hook_gets_the_module_that_it_was_registered_on():
    original, seen = nn.Identity(), []
    compiled = plait.compile(original)
    for module in (original, compiled):
        module.register_forward_hook(lambda module, *_: seen.append(module))
    compiled(plait.ones(()))
    assert list(map(id, seen)) == [id(original), id(compiled)]
