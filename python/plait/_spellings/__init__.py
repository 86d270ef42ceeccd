"""PyTorch's spellings, as thin aliases of Plait's own functions.

`table` lists them all, and `installing` puts each in its place. The other modules hold those whose
arguments or results differ from Plait's by more than a name. Their functions are named, and take
their arguments, as in PyTorch.
"""
