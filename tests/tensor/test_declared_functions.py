"""How Python's arguments reach a declared function, and what it says of a wrong call."""

import inspect
import pickle
import re
import sys

import numpy as np
import pytest

import plait
from plait.nn import functional as F

X = plait.asarray([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    ("function", "module"),
    [(plait.sum, "ops"), (F.relu, "functional"), (plait.linalg.inv, "linalg")],
)
def test_a_function_has_a_name_and_pickles_by_it(function, module):
    assert function.__module__ == f"plait._C.{module}"
    assert getattr(sys.modules[function.__module__], function.__qualname__) is function
    assert repr(function) == f"<built-in function {function.__name__}>"
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_signature_and_the_docstring_come_from_the_declaration():
    assert str(inspect.signature(plait.meshgrid)) == "(*arrays, indexing='xy')"
    assert str(inspect.signature(X.var)) == "(axis=None, *, keepdims=False, correction=0.0)"
    assert F.relu.__doc__ == "relu(input: plait._C.Tensor) -> plait._C.Tensor\n\nmax(input, 0).\n"


def test_a_function_does_not_bind_as_a_class_attribute():
    class Layer:
        activation = F.relu

    assert Layer().activation(-X).tolist() == [[0, 0], [0, 0]]


def test_keywords_come_in_any_order_and_need_not_be_interned():
    keyword = "".join(["keep", "dims"])
    assert plait.sum(**{keyword: True}, axis=0, x=X).tolist() == [[4, 6]]


def test_numpy_values_and_other_sequences_convert():
    joined = plait.concat((X, np.zeros((2, 1), "float32")), axis=np.int32(1))
    assert joined.tolist() == [[1, 2, 0], [3, 4, 0]]
    assert F.leaky_relu(-X, np.float32(0.5)).tolist() == (-X / 2).tolist()
    assert X.sum(range(2), keepdims=np.True_).tolist() == [[10]]
    assert plait.expand_dims(X, plait.asarray(1)).shape == (2, 1, 2)


def test_the_type_of_an_argument_chooses_the_form():
    x = plait.arange(4)
    assert [each.size for each in plait.split(x, 2)] == [2, 2]
    assert [each.size for each in plait.split(x, np.array([1]))] == [1, 3]
    assert plait.repeat(x, 2).size == 8
    assert plait.repeat(x, x).size == 6
    assert x.reshape(2, 2).shape == x.reshape([2, 2]).shape == (2, 2)


def test_calls_leak_no_references():
    shape = (4,)
    before = sys.getrefcount(X), sys.getrefcount(shape)
    for _ in range(10):
        plait.reshape(X, shape=shape)
        with pytest.raises(TypeError):
            plait.reshape(X, shape, copy="maybe")
    assert (sys.getrefcount(X), sys.getrefcount(shape)) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.softmax(X), "softmax(input, dim) is missing the argument 'dim'"),
        (
            lambda: F.softsign(X, 1),
            "softsign(input) takes at most 1 positional argument, but was given 2",
        ),
        (
            lambda: X.mean(0, True, 1),
            "mean(axis=None, *, keepdims=False) takes at most 1 positional argument, but was "
            "given 3",
        ),
        (lambda: F.relu(X, input=X), "relu(input) got two values for the argument 'input'"),
        (
            lambda: F.softmax(X, along=0),
            "softmax(input, dim) got an unexpected keyword argument 'along'",
        ),
        (lambda: X.reshape(sizes=4), "reshape(*shape) got an unexpected keyword argument 'sizes'"),
        (lambda: F.relu(None), "relu: 'input' must be a Tensor, not None"),
        (lambda: F.linear(X, X, 0), "linear: 'bias' must be a Tensor or None, not int"),
        (lambda: F.glu(X, 0.5), "glu: 'dim' must be an int of 64 bits, not float"),
        (lambda: F.softmax(X, 2**64), "softmax: 'dim' must be an int of 64 bits, not int"),
        (lambda: plait.hypot(X, "1"), "hypot: 'x2' must be a Tensor or a number, not str"),
        (
            lambda: plait.stack([X, 1]),
            "stack: 'arrays' must be a sequence of Tensors, not a list of (Tensor, int)",
        ),
        (
            lambda: X.reshape(2, 2.0),
            "reshape: 'shape' must be an int or a sequence of ints, not a tuple of (int, float)",
        ),
        (lambda: plait.Tensor.copy(), "copy() is missing the argument 'x'"),
    ],
)
def test_a_wrong_call_gets_a_short_type_error(call, message):
    with pytest.raises(TypeError, match=f"^{re.escape(message)}$"):
        call()
