import plait


def operators_run_by(function):
    """How often `function()` calls each operator, for the operators that it calls."""
    before = plait._C.testing.operator_calls()
    function()
    after = plait._C.testing.operator_calls()
    return {name: after[name] - before[name] for name in after if after[name] > before[name]}
