"""Lookup tables."""

from __future__ import annotations

from typing import Any, ClassVar, Literal, TypeVar

from plait import _C
from plait._C import Device, DType, Tensor
from plait.nn import functional as F
from plait.nn._layer import Layer
from plait.nn.parameter import Parameter

_Self = TypeVar("_Self", bound="_Table")


class _Table(Layer):
    _settings: ClassVar[tuple[str, ...]] = ("num_embeddings", "embedding_dim", "padding_idx")
    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Device | str | None = None,
        dtype: DType | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        if _weight is None:
            self._add_parameter("weight", (num_embeddings, embedding_dim), device, dtype)
        elif _weight.shape == (num_embeddings, embedding_dim):
            self.weight = Parameter(_weight)
        else:
            raise ValueError(f"{type(self).__name__}: the sizes do not match {_weight.shape}")
        self.padding_idx = _C.resolve_padding_idx(padding_idx, num_embeddings)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls: type[_Self], embeddings: Tensor, freeze: bool = True, *args: Any, **options: Any
    ) -> _Self:
        """A table that shares the memory of the matrix `embeddings`, and trains unless `freeze`.

        The other arguments are the constructor's, after the sizes.
        """
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: needs a matrix; received {embeddings.shape}")
        rows, columns = embeddings.shape
        return cls(rows, columns, *args, _weight=embeddings, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draws the table from the standard normal distribution."""
        _C.reset_embedding(self.weight, self.padding_idx)


class Embedding(_Table):
    """A table whose rows are looked up by integer indices.

    The row `padding_idx`, which may count from the end, starts as zeros and gets no gradient.
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class EmbeddingBag(_Table):
    """`functional.embedding_bag` with a table of its own."""

    _settings = (*_Table._settings, "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sparse: Literal[False] = False,
        device: Device | str | None = None,
        dtype: DType | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        if sparse:
            raise ValueError("EmbeddingBag: there are no sparse gradients; leave out sparse=True")
        super().__init__(
            num_embeddings, embedding_dim, padding_idx, device=device, dtype=dtype, _weight=_weight
        )
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
