"""Runs every case in cases/ against its float64 reference and finite differences."""

from dataclasses import replace

import pytest

import plait
from support.all_cases import CASES, FIXED_GRAPHS, GRAPH_CASES, IMPURE_FAMILIES, READS_VALUES
from support.case import N
from support.devices import ACCELERATOR, DEVICES, IS_SIMULATED
from support.trial import Trial, as_list

# The simulated accelerator runs the CPU's kernels, so one pass over it is enough.
KERNEL_DEVICES = ["cpu"] if IS_SIMULATED else DEVICES


def everyday_dtype(case):
    return "float32" if "float32" in case.dtypes else case.dtypes[0]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_case(case, device):
    for dtype in case.dtypes:
        Trial(case, dtype, device).check()
    for layout in ["transposed", "strided", "broadcast"][: 2 + case.broadcasts]:
        Trial(case, everyday_dtype(case), device, layout=layout).check()

    if any(N in each.shape for each in case.inputs):
        for dtype in case.dtypes if device != "cpu" else [everyday_dtype(case)]:
            Trial(case, dtype, device, length=case.large).check()
        empty = Trial(case, everyday_dtype(case), device, length=0)
        if case.empty_raises:
            with pytest.raises(case.empty_raises):
                empty.call(empty.inputs, device, empty.dtype)
        else:
            empty.check()

    wide = Trial(case, "float64", device)
    if wide.varied:
        wide.check_finite_differences()
        if case.derivatives > 1:
            wide.check_second_derivatives()


@pytest.mark.parametrize("case", CASES if IS_SIMULATED else [])
def test_case_on_the_simulated_accelerator(case):
    Trial(case, everyday_dtype(case), ACCELERATOR).check()


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_case_compiled(case, device, request):
    """Gradients come from a backward pass outside, which is compiled too."""
    dtype = everyday_dtype(case)
    is_pure = not request.node.callspec.id.startswith(tuple(IMPURE_FAMILIES))
    for static in (False, True)[: 1 + is_pure]:
        compiled = replace(case, function=plait.compile(case.function, static=static))
        if case.name in READS_VALUES:
            with pytest.raises(RuntimeError, match="reading a tensor's value"):
                Trial(compiled, dtype, device).check()
            continue
        for layout in ("dense", "strided"):
            Trial(compiled, dtype, device, layout=layout).check()


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_case_as_a_saved_graph(case, tmp_path):
    """Traced with N free if the case's own Python allows that, and run at another N."""
    dtype = everyday_dtype(case)
    options = {"device": "cpu", "dtype": dtype} if case.takes_options else {}

    def traced(length, free_dims):
        examples = Trial(case, dtype, "cpu", length=length).inputs
        return plait.trace(
            lambda *inputs: as_list(case.function(*inputs, **options)),
            *examples,
            free_dims=free_dims,
        )

    free = [{axis: N for axis, n in enumerate(each.shape) if n == N} for each in case.inputs]
    graph = traced(5, None) if case.name in FIXED_GRAPHS else traced(3, free)
    graph.save(tmp_path / "case.plait")
    graph = plait.Graph.load(tmp_path / "case.plait")
    Trial(replace(case, function=graph, takes_options=False), dtype, "cpu", length=5).check()


def test_every_operator_has_a_case():
    before = plait._C.testing.operator_calls()
    for parameter in CASES:
        (case,) = parameter.values
        trial = Trial(case, everyday_dtype(case), "cpu")
        if trial.varied:
            trial.gradients(trial.inputs, "cpu", trial.dtype)
        else:
            trial.call(trial.inputs, "cpu", trial.dtype)
    after = plait._C.testing.operator_calls()
    # A user's CUDA source cannot run here, and tests/cuda/test_kernel.py covers that operator. Only
    # the passes of `compile` call the next two, and test_attention.py covers the draws.
    elsewhere = {"cuda_kernel", "elementwise", "product_sum", "take_draw", "dropout_mask_of_draw"}
    elsewhere.add("cast_each")  # Only a pass for GPUs calls it.
    elsewhere |= {"scale_and_shift", "squared_ratio"}  # These are parts of composed forms.
    elsewhere.add("weigh")  # Only several ranks need it.
    elsewhere.add("erf_inverse")  # It is for float64.
    assert {name for name in after if after[name] == before[name]} == elsewhere
