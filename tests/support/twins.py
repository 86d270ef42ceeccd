"""Runs a scenario eagerly and compiled, and compares all that it shows."""

import numpy as np

import plait


def as_arrays(values):
    if isinstance(values, plait.Tensor):
        return [values.numpy()]
    if isinstance(values, dict):
        values = values.values()
    elif not isinstance(values, list | tuple):
        return [np.array(np.nan if values is None else values)]
    return [array for value in values for array in as_arrays(value)]


def assert_compiled_as_eager(scenario, tolerance=1e-5, is_pure=True, **options):
    """`scenario(wrap)` builds its state, wraps its function, calls it, and returns what to compare.

    A pure function is also compiled with `static=True`. Returns the functions compiled by default.
    """

    def outcome(wrap):
        plait.manual_seed(0)
        return as_arrays(scenario(wrap)), plait.get_random_state()

    expected, expected_state = outcome(lambda function: function)
    assert expected
    compiled = {False: [], True: []}
    for static in (False, True)[: 1 + is_pure]:

        def wrap(function, static=static):
            compiled[static].append(plait.compile(function, static=static, **options))
            return compiled[static][-1]

        actual, actual_state = outcome(wrap)
        assert actual_state == expected_state
        for place, (own, other) in enumerate(zip(actual, expected, strict=True)):
            np.testing.assert_allclose(
                own, other, tolerance, tolerance, err_msg=f"{place}, {static=}", strict=True
            )
    return compiled[False]
