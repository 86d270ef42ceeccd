"""The converters of ATen's operators, by family. Importing this registers them."""

from plait._torch.operators import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    layers,
    losses,
    products,
    random,
    recurrent,
    reductions,
    shapes,
    windows,
)
