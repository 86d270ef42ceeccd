"""Hand-written losses get one process's gradient, however they count their samples."""

import json

import numpy as np
import pytest

from support.ranks import printed_by_ranks, run_ranks

SETUP = """
        import json
        random = np.random.default_rng(0)
        X, Y = random.normal(size=(44, 5)).astype("f"), random.integers(7, size=44)
        LENGTHS = random.integers(1, 6, 44)
        data = [
            dict(x=X[i], y=Y[i], n=LENGTHS[i], mask=np.arange(5) < LENGTHS[i], name=f"s{i}")
            for i in range(44)
        ]
        def total(m, b): return F.cross_entropy(m(b["x"]), b["y"], reduction="sum")
        def mean(m, b): return F.cross_entropy(m(b["x"]), b["y"])
        def errors(m, b): return (m(b["x"])[:, :5] - b["x"]) ** 2
        def mask(b): return b["mask"].astype(plait.float32)
        def masked(m, b): return errors(m, b) * mask(b)

        def trained(loss):
            plait.manual_seed(0)
            model = nn.Linear(5, 7)
            optimizer = optim.SGD(model.parameters(), lr=0.01, kvstore=kv)
            before = model.weight.detach().numpy()
            for batch in plait.data.DataLoader(data, 12, kvstore=kv):
                optimizer.zero_grad()
                loss(model, batch).backward()
                optimizer.step()
            return (model.weight.detach().numpy() - before).tolist()
"""

LOSSES = [
    # The spellings read shapes, but the program reads none, so 30 is a constant.
    'errors(m, b).view_as(b["x"]).gather(1, b["n"].unsqueeze(1) - 1).sum() / 30',
    'total(m, b) / len(b["name"])',
    'total(m, b) / len(b["x"].numpy())',
    'total(m, b) / (2 * len(b["x"]))',
    "total(m, b) / (12 // kv.num_workers)",
    'total(m, b) / b["x"].size(0)',
    'total(m, b).div(2 * b["y"].size()[0])',
    'errors(m, b).sum(dim=(0, 1)) / b["x"].numel()',
    "total(m, b) / 12",
    'total(m, b) * kv.num_workers / kv.sum(len(b["x"]))',
    'mean(m, b) * len(b["x"]) / 12',
    '(mean(m, b) * len(b["x"]) + errors(m, b).sum()) / len(b["x"])',
    "2 * mean(m, b) + 4 * errors(m, b).mean()",
    "errors(m, b).sum(0).mean()",
    "errors(m, b).sum(0, keepdims=True).sum()",
    'masked(m, b).sum() / sum(b["n"].tolist())',
    "masked(m, b).sum() / kv.sum(mask(b).sum())",
    "masked(m, b).sum() * kv.num_workers / kv.sum(mask(b).sum())",
    "masked(m, b).mean() / mask(b).mean()",
    "masked(m, b).sum() * (1 / mask(b).sum())",
    "0.5 / mask(b).sum() * masked(m, b).sum()",
    "(masked(m, b) * (1 / mask(b).sum())).sum()",
    "(errors(m, b) * (mask(b) / mask(b).sum())).sum()",
    "errors(m, b).mean(1) @ mask(b).mean(1)",
    "errors(m, b).mean(1) @ (mask(b).sum(1) / mask(b).sum())",
    'plait.einsum("bt,bt->", errors(m, b), mask(b)) / mask(b).sum()',
    "plait.tensordot(errors(m, b), mask(b)) / 7",
    "sum(row.sum() for row in masked(m, b)) / mask(b).sum()",
    "(errors(m, b).sum(0) / (mask(b) * 0 + 1).sum(0)).mean()",
]


def changes_on(size):
    lines = "".join(f"\n            trained(lambda m, b: {loss})," for loss in LOSSES)
    script = f"{SETUP}\n        print(json.dumps([{lines}\n        ]))"
    return json.loads(printed_by_ranks(script, size)[0])


@pytest.fixture(scope="module")
def changes_alone():
    return changes_on(1)


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_move_the_weights_as_one_process_does(size, changes_alone):
    for loss, alone, together in zip(LOSSES, changes_alone, changes_on(size), strict=True):
        np.testing.assert_allclose(together, alone, atol=1e-6, rtol=1e-4, err_msg=loss)


def test_a_divisor_that_could_be_either_raises_with_the_remedy():
    script = f"""{SETUP}
        def loss(m, b):
            n = len(b["x"])
            return total(m, b) / (2 * n)
        trained(loss)
    """
    for outcome in run_ranks(script, 2):
        assert outcome.returncode != 0
        assert "`/ len(x) / 2`" in outcome.stderr
