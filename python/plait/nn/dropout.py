"""Dropout, of elements or of whole channels."""

from collections.abc import Callable

from plait import _C
from plait._C import Tensor
from plait.nn import functional as F
from plait.nn._layer import InplaceLayer


class Dropout(InplaceLayer):
    """In training, zeroes each element with probability `p` and divides the rest by `1 - p`."""

    _settings = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.p = _C.checked_dropout_probability(p)

    def _drop(self, function: Callable[..., Tensor], input: Tensor) -> Tensor:
        if self.training and self.p > 0:
            return self._call(function, input, self.p, True)
        return function(input, self.p, self.training)

    def forward(self, input: Tensor) -> Tensor:
        return self._drop(F.dropout, input)


class Dropout1d(Dropout):
    """Drops channels of `(N, C, L)` or `(C, L)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._drop(F.dropout1d, input)


class Dropout2d(Dropout):
    """Drops channels of `(N, C, H, W)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._drop(F.dropout2d, input)


class Dropout3d(Dropout):
    """Drops channels of `(N, C, D, H, W)` or `(C, D, H, W)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._drop(F.dropout3d, input)
