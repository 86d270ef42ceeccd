"""The switches that PyTorch's programs set at their start, as those of `plait.cuda`."""

from types import SimpleNamespace

from plait._C import cuda as _gpu

__all__ = ["cuda", "cudnn", "mps"]


class _Products:
    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        """One switch, for both matmuls and convolutions."""
        return _gpu.get_tf32()

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _gpu.set_tf32(allowed)


class _Cudnn(_Products):
    __slots__ = ("benchmark",)

    def __init__(self) -> None:
        # It only asks for speed, so it may have no effect.
        self.benchmark = False

    @property
    def deterministic(self) -> bool:
        return _gpu.get_repeatable()

    @deterministic.setter
    def deterministic(self, wanted: bool) -> None:
        _gpu.set_repeatable(wanted)


cudnn = _Cudnn()
cuda = SimpleNamespace(matmul=_Products())
mps = SimpleNamespace(is_available=lambda: False)
