"""Every spelling of PyTorch's that Plait takes, and what it stands for.

A row gives the places where some names go, and the module that has their functions. `neg=negative`
gives the name `neg` to the function `negative`. Where Plait already has the name, its own function
takes every call that matches its parameters, and PyTorch's form takes the other calls.
"""

from __future__ import annotations

import enum
from types import ModuleType
from typing import NamedTuple

from plait import _C, _statistics, _tensor_hooks, linalg
from plait._C import functional, ops
from plait._spellings import (
    conversion,
    creation,
    draws,
    elementwise,
    gpus,
    in_place,
    indexing,
    products,
    reductions,
    shapes,
    sizes,
)
from plait.nn import init


class Place(enum.Flag):
    FUNCTION = enum.auto()  # `plait.name`
    METHOD = enum.auto()  # `x.name()`
    IN_PLACE = enum.auto()  # `x.name_()`, which writes the result into x
    ONE_FORMULA = enum.auto()  # The same, by `overwrite_in_one_pass`
    RESHAPES = enum.auto()  # `x.name_()`, which makes x be the view
    PROPERTY = enum.auto()  # `x.name`
    LINALG = enum.auto()  # `plait.linalg.name`
    FUNCTIONAL = enum.auto()  # `F.name`
    INIT = enum.auto()  # `nn.init.name`
    CUDA = enum.auto()  # `plait.cuda.name`
    DRAWS = enum.auto()  # It takes `generator=` too.
    TAKES_INPLACE = enum.auto()  # It takes `inplace=` too.
    BY_POSITION = enum.auto()  # The method's positional arguments go to PyTorch's form first.
    NO_BARE_AXIS = enum.auto()  # `x.name(1)` could mean either form, and raises.


class Row(NamedTuple):
    places: Place
    source: ModuleType | type
    names: str


FUNCTION, METHOD, IN_PLACE, DRAWS = Place.FUNCTION, Place.METHOD, Place.IN_PLACE, Place.DRAWS
BOTH = FUNCTION | METHOD

TABLE = [
    # Elementwise
    Row(
        BOTH | Place.ONE_FORMULA,
        ops,
        """abs absolute=abs neg=negative negative reciprocal square sqrt rsqrt exp expm1 log log1p
        log2 log10 erf sigmoid sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh
        arcsin=asin arccos=acos arctan=atan arctan2=atan2 arcsinh=asinh arccosh=acosh arctanh=atanh
        floor ceil trunc fix=trunc pow floor_divide remainder hypot copysign
        eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal
        not_equal less less_equal greater greater_equal
        logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not=bitwise_invert bitwise_left_shift bitwise_right_shift
        fmod exp2 xlogy deg2rad rad2deg sinc lerp nan_to_num lgamma digamma erfc erfinv""",
    ),
    Row(BOTH | IN_PLACE, ops, "nextafter tril triu logit heaviside"),
    Row(
        BOTH,
        ops,
        """maximum minimum fmax fmin logaddexp isnan isinf isposinf isneginf isfinite isclose
        signbit positive conj""",
    ),
    Row(BOTH | Place.ONE_FORMULA, functional, "relu"),
    Row(
        FUNCTION,
        functional,
        """selu celu prelu layer_norm group_norm conv1d conv2d conv3d conv_transpose1d
        conv_transpose2d conv_transpose3d pixel_shuffle pixel_unshuffle cosine_similarity
        pairwise_distance""",
    ),
    Row(
        BOTH | IN_PLACE,
        elementwise,
        """add sub=subtract subtract mul=multiply multiply div=divide divide true_divide=divide
        frac round sign sgn=sign""",
    ),
    Row(
        BOTH | Place.ONE_FORMULA,
        elementwise,
        "addcmul addcdiv clamp clip=clamp clamp_min clamp_max",
    ),
    Row(BOTH, elementwise, "softmax log_softmax"),
    Row(FUNCTION, elementwise, "rsub where"),
    Row(METHOD, elementwise, "equal where=where_method"),
    Row(METHOD, in_place, "copy_ fill_ zero_ detach_"),
    # Gradients
    Row(METHOD, _tensor_hooks, "register_hook retain_grad"),
    Row(Place.PROPERTY, _tensor_hooks, "retains_grad"),
    # Reductions and sorting
    Row(
        BOTH,
        reductions,
        """sum prod mean nansum nanmean logsumexp all any amax amin aminmax argmax argmin var std
        norm dist diff sort argsort topk unique unique_consecutive median nanmedian quantile
        nanquantile""",
    ),
    Row(BOTH | Place.BY_POSITION | Place.NO_BARE_AXIS, reductions, "max min"),
    Row(BOTH | IN_PLACE, reductions, "cumsum cumprod"),
    Row(FUNCTION, reductions, "var_mean std_mean searchsorted bucketize isin"),
    Row(BOTH, ops, "count_nonzero logcumsumexp bincount histc cov corrcoef"),
    Row(BOTH, _statistics, "kthvalue mode cummax cummin allclose"),
    # Sizes and shapes
    Row(Place.PROPERTY, sizes, "size itemsize nbytes"),
    Row(BOTH, sizes, "numel clone"),
    Row(
        METHOD,
        sizes,
        "nelement=numel dim ndimension=dim element_size=itemsize stride contiguous is_contiguous",
    ),
    Row(
        BOTH | Place.RESHAPES,
        ops,
        "unsqueeze=expand_dims transpose=swapaxes swapdims=swapaxes swapaxes",
    ),
    Row(BOTH, ops, "flatten moveaxis movedim=moveaxis roll diag"),
    Row(FUNCTION, ops, "stack"),
    Row(BOTH | Place.RESHAPES, shapes, "t"),
    Row(METHOD | Place.RESHAPES | Place.BY_POSITION, shapes, "squeeze"),
    Row(
        BOTH,
        shapes,
        """reshape ravel unflatten permute broadcast_to=expand tile repeat_interleave flip fliplr
        flipud rot90 diagonal diag_embed select narrow chunk tensor_split unbind""",
    ),
    Row(
        METHOD,
        shapes,
        "view view_as reshape_as expand expand_as repeat split=split_method unfold",
    ),
    Row(
        FUNCTION,
        shapes,
        """squeeze split cat concat=cat concatenate=cat hstack vstack row_stack=vstack dstack
        column_stack atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid""",
    ),
    # Indexing
    Row(BOTH, indexing, "gather take_along_dim index_select masked_select nonzero argwhere"),
    Row(
        BOTH | IN_PLACE,
        indexing,
        """scatter scatter_add scatter_reduce index_add index_fill index_copy index_put
        masked_scatter""",
    ),
    Row(BOTH | Place.ONE_FORMULA, indexing, "masked_fill"),
    Row(METHOD, indexing, "fill_diagonal_ __contains__=contains"),
    Row(BOTH, ops, "take"),
    # Products and linear algebra
    Row(BOTH, ops, "matmul outer ger=outer kron"),
    Row(FUNCTION, ops, "tensordot"),
    Row(BOTH, products, "mm bmm mv dot inner cross logdet pinverse cholesky"),
    Row(BOTH | IN_PLACE, products, "addmm addmv baddbmm"),
    Row(FUNCTION, products, "einsum"),
    Row(Place.LINALG, products, "norm vector_norm matrix_norm pinv"),
    Row(Place.LINALG, linalg, "vecdot cross solve inv cholesky det"),
    Row(BOTH, linalg, "inverse=inv det slogdet matrix_power"),
    Row(METHOD, linalg, "trace"),
    # Dtypes and devices
    Row(
        METHOD,
        conversion,
        """bool=to_bool byte=to_uint8 char=to_int8 short=to_int16 int=to_int32 long=to_int64
        half=to_float16 bfloat16=to_bfloat16 float=to_float32 double=to_float64 type=to_type type_as
        cpu cuda pin_memory get_device""",
    ),
    Row(Place.PROPERTY, conversion, "is_cpu is_cuda is_sparse"),
    Row(BOTH, conversion, "is_floating_point is_complex"),
    Row(FUNCTION, conversion, "is_tensor get_default_dtype promote_types is_autocast_enabled load"),
    Row(Place.CUDA, gpus, "synchronize empty_cache memory_allocated max_memory_allocated"),
    # New tensors
    Row(
        FUNCTION,
        creation,
        """tensor as_tensor from_numpy zeros ones empty=zeros full zeros_like ones_like
        empty_like=zeros_like full_like arange linspace logspace tril_indices triu_indices""",
    ),
    Row(FUNCTION, ops, "eye"),
    Row(METHOD, creation, "new new_tensor new_zeros new_ones new_empty=new_zeros new_full"),
    # Random numbers
    Row(FUNCTION | DRAWS, creation, "rand randn randint rand_like randn_like randint_like"),
    Row(FUNCTION | DRAWS, ops, "randperm poisson"),
    Row(BOTH | DRAWS, ops, "bernoulli multinomial"),
    Row(FUNCTION | DRAWS, draws, "normal"),
    Row(METHOD | DRAWS, draws, "normal_ uniform_ exponential_ bernoulli_ random_"),
    Row(FUNCTION, draws, "seed initial_seed get_rng_state set_rng_state"),
    Row(
        Place.INIT | DRAWS,
        init,
        """uniform_ normal_ trunc_normal_ xavier_uniform_ xavier_normal_ kaiming_uniform_
        kaiming_normal_ orthogonal_ sparse_""",
    ),
    Row(Place.CUDA, ops, "manual_seed manual_seed_all=manual_seed"),
    # `plait.nn.functional`
    Row(Place.FUNCTIONAL, elementwise, "softmax log_softmax"),
    Row(
        Place.FUNCTIONAL | Place.TAKES_INPLACE,
        functional,
        """relu relu6 leaky_relu elu selu celu silu mish hardtanh hardswish hardsigmoid dropout
        dropout1d dropout2d dropout3d threshold""",
    ),
]

# Names in `plait` that are not functions.
VALUES = {
    "half": _C.float16,
    "double": _C.float64,
    "short": _C.int16,
    "long": _C.int64,
    "dtype": _C.DType,
    "device": _C.Device,
    "Size": sizes.Size,
    "BoolTensor": creation.TypedConstructor(_C.bool),
    "ByteTensor": creation.TypedConstructor(_C.uint8),
    "CharTensor": creation.TypedConstructor(_C.int8),
    "ShortTensor": creation.TypedConstructor(_C.int16),
    "IntTensor": creation.TypedConstructor(_C.int32),
    "LongTensor": creation.TypedConstructor(_C.int64),
    "HalfTensor": creation.TypedConstructor(_C.float16),
    "BFloat16Tensor": creation.TypedConstructor(_C.bfloat16),
    "FloatTensor": creation.TypedConstructor(_C.float32),
    "DoubleTensor": creation.TypedConstructor(_C.float64),
    **sizes.MemoryFormat.__members__,
}
# `plait.__getattr__` gives these, so that `from plait import *` does not hide Python's own.
BUILT_IN_NAMES = {"float": _C.float32, "int": _C.int32}
