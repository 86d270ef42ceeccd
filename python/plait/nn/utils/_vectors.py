"""All of a model's parameters as one vector."""

from collections.abc import Iterable

from plait._C import Tensor, ops


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Their elements, one after another, each in row-major order."""
    return ops.concat(list(parameters), None)


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies such a vector into the parameters, unseen by autograd."""
    listed, start = list(parameters), 0
    if vec.shape != (total := sum(each.size for each in listed),):
        raise ValueError(f"vector_to_parameters: needs a vector of {total}; received {vec.shape}")
    for each in listed:
        each.detach()[...] = vec.detach()[start : start + each.size].reshape(each.shape)
        start += each.size
