"""What differs between ranks and what does not: draws, splits, statistics and errors."""

import pytest

import plait
from plait import nn
from support.processes import outcome_of
from support.ranks import job_environment, printed_by_ranks, started

HELPERS = """
        from plait.data import ArrayDataset, DataLoader
        def differs(x):
            x = x.detach().astype(plait.float64)
            return bool((kv.sum(x) != 2 * x).any().item())
"""


@pytest.mark.parametrize("hold", ["iter", "list"])
@pytest.mark.parametrize("wrap", ["(lambda f: f)", "plait.compile"])
def test_ranks_with_one_seed_draw_differently_only_in_training(hold, wrap):
    script = f"""{HELPERS}
        plait.manual_seed(0)
        model = nn.Linear(64, 3)
        optimizer = optim.SGD(model.parameters(), kvstore=kv)
        data = plait.randn((4, 64))
        print(differs(data))

        @{wrap}
        def step(x):
            model(x).mean().backward()
            own = F.dropout(plait.ones(64)), plait.randn(x.shape), plait.randint(0, 99, (9,))
            return *own, plait.rand(()), plait.randperm(9), nn.init.normal_(plait.zeros(9))

        for (x,) in {hold}(DataLoader(ArrayDataset(data), 2, kvstore=kv)):
            print(*(int(differs(each)) for each in step(x)))
        plait.manual_seed(0)
        print(differs(plait.randn(9)))
    """
    assert printed_by_ranks(script, 2)[0] == "False\n1 1 1 0 0 0\n1 1 1 0 0 0\nFalse"


def test_a_samples_draws_and_those_after_the_loop_do_not_depend_on_the_rank():
    script = f"""{HELPERS}
        class Noise:
            __len__ = lambda self: 4
            __getitem__ = lambda self, position: F.dropout(plait.rand(8))

        def total(store):
            plait.manual_seed(0)
            loader = DataLoader(Noise(), 2, kvstore=store)
            return sum(x.astype(plait.float64).sum().item() for x in loader)

        print(abs(kv.sum(total(kv)) - total(None)) < 1e-9, differs(plait.randn(9)))
    """
    assert printed_by_ranks(script, 2)[0] == "True False"


def test_draws_without_a_loader_differ_and_resume(tmp_path):
    script = f"""{HELPERS}
        plait.manual_seed(0)
        weight = nn.Parameter(plait.ones(3))
        optimizer = optim.SGD([weight], kvstore=kv)
        weight.sum().backward()
        plait.save_checkpoint("{tmp_path}/run")
        unbroken = plait.randn(8)
        plait.manual_seed(0)
        plait.load_checkpoint("{tmp_path}/run")
        print(differs(unbroken), plait.randn(8).tolist() == unbroken.tolist())
    """
    assert printed_by_ranks(script, 2) == ["True True"] * 2


@pytest.mark.parametrize("joins_first", [True, False])
def test_all_ranks_make_one_split(joins_first):
    join = 'kv = plait.kvstore.create("dist_sync")'
    split = "parts = plait.data.random_split(range(30), [20, 10])"
    lines = [join, split] if joins_first else [split, join]
    script = "\n".join([*lines, "print([part.indices for part in parts])"])
    with started(script, range(2), job_environment(2), joins=False) as processes:
        first, second = (outcome_of(process).stdout for process in processes)
    assert first == second
    assert first.count(",") == 29


def test_running_statistics_are_those_of_all_samples():
    script = f"""{HELPERS}
        norm = nn.BatchNorm1d(1, momentum=1.0)
        optimizer = optim.SGD(norm.parameters(), kvstore=kv)
        data = ArrayDataset(plait.asarray([[1.0], [2.0], [3.0], [10.0], [14.0]]))
        for (x,) in DataLoader(data, 5, kvstore=kv):
            norm(x).mean().backward()
            optimizer.step()
        print(norm.running_mean.item(), differs(norm.running_var))
    """
    assert printed_by_ranks(script, 2) == ["6.0 False"] * 2


def test_converting_to_sync_batch_norm_keeps_the_tensors():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.Sequential(nn.BatchNorm2d(2, eps=0.5)))
    x, before = plait.randn((3, 1, 2, 2)), list(model.parameters())
    expected = model(x).tolist()
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[1][0]) is nn.SyncBatchNorm
    assert list(map(id, model.parameters())) == list(map(id, before))
    assert model(x).tolist() == expected


@pytest.mark.parametrize("wrap", ["(lambda f: f)", "plait.compile"])
def test_a_bad_label_raises_on_every_rank_by_the_next_step(wrap, tmp_path):
    script = f"""{HELPERS}
        labels = plait.zeros(40, dtype=plait.int64)
        labels[11] = 9
        model = nn.Linear(2, 2)
        optimizer = optim.SGD(model.parameters(), kvstore=kv)

        @{wrap}
        def step(x, y):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()

        loader = DataLoader(ArrayDataset(plait.ones((40, 2)), labels), 2, kvstore=kv)
        try:
            for number, batch in enumerate(loader):
                step(*batch)
        except (IndexError, RuntimeError) as error:
            print(number in (5, 6), flush=True)
        plait.save(model.state_dict(), f"{tmp_path}/{{kv.rank}}")
    """
    with started(script, range(2), job_environment(2)) as processes:
        assert [outcome_of(process).stdout for process in processes] == ["True\n"] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]


def test_an_input_gets_its_own_gradient_from_a_summed_loss():
    script = f"""{HELPERS}
        weight = nn.Parameter(plait.full((), 3.0))
        optimizer = optim.SGD([weight], kvstore=kv)
        for (x,) in DataLoader(ArrayDataset(plait.ones(2)), 2, kvstore=kv):
            (weight * x.requires_grad_()).sum().backward()
            print(weight.grad.item(), x.grad.item())
    """
    assert printed_by_ranks(script, 2) == ["2.0 3.0"] * 2


def test_noise_for_weights_and_gradients_is_alike_on_all_ranks():
    script = f"""{HELPERS}
        plait.manual_seed(0)
        weight = nn.Parameter(plait.ones(5))
        optimizer = optim.SGD([weight], kvstore=kv)
        for (x,) in DataLoader(ArrayDataset(plait.ones((8, 5))), 4, kvstore=kv):
            (x @ (weight + plait.randn_like(weight))).mean().backward()
            weight.grad += plait.randn_like(weight.grad) + plait.randn(weight.shape)
            optimizer.step()
        print(differs(weight))
    """
    assert printed_by_ranks(script, 2) == ["False"] * 2


def test_ranks_may_split_their_shares_into_different_numbers_of_micro_batches():
    script = f"""{HELPERS}
        weight = nn.Parameter(plait.ones((), dtype=plait.float64))
        optimizer = optim.SGD([weight], kvstore=kv)
        for (x,) in DataLoader(ArrayDataset(plait.arange(9.0)), 9, kvstore=kv):
            with optimizer.accumulate():
                for first in range(0, len(x), 2):
                    part = x[first : first + 2].astype(plait.float64)
                    ((weight * part).mean() * len(part) / len(x)).backward()
        print(round(weight.grad.item(), 9))
    """
    assert printed_by_ranks(script, 2) == ["4.0"] * 2


def test_a_failed_compiled_step_leaves_running_statistics_that_can_be_saved(tmp_path):
    script = f"""{HELPERS}
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        optimizer = optim.SGD(model.parameters(), kvstore=kv)

        @plait.compile
        def step(y):
            optimizer.zero_grad()
            F.cross_entropy(model(plait.randn((2, 2))), y).backward()
            optimizer.step()

        try:
            step(plait.asarray([0, 9 * kv.rank]))
            plait.synchronize()
        except (IndexError, RuntimeError):
            print("raised")
        print(all(plait.isfinite(each).all().item() for each in model.state_dict().values()))
    """
    assert printed_by_ranks(script, 2) == ["raised\nTrue"] * 2


def test_a_stores_optimizer_averages_running_statistics():
    printed = printed_by_ranks(
        """
        model = nn.Sequential(nn.BatchNorm1d(1, affine=False), nn.Linear(1, 1))
        keys, weights = zip(*model.named_parameters())
        kv.init(keys, weights)
        kv.set_optimizer(optim.SGD, lr=0.1)
        samples = plait.data.ArrayDataset(plait.arange(10.0).reshape((10, 1)))
        for (x,) in plait.data.DataLoader(samples, 5, kvstore=kv):
            model(x).mean().backward()
            with plait.no_grad():
                kv.pushpull(keys, [each.grad for each in weights], weights)
        print(round(model[0].running_mean.item(), 5))
        """,
        2,
    )
    assert printed == [str(round(0.9 * 0.1 * 2 + 0.1 * 7, 5))] * 2


def test_a_copy_of_a_data_parallel_optimizer_does_not_step_alone_unasked():
    printed = printed_by_ranks(
        """
        import copy
        weight = nn.Parameter(plait.ones(()))
        weight, optimizer = copy.deepcopy((weight, optim.SGD([weight], 1.0, kvstore=kv)))
        try:
            optimizer.step()
        except RuntimeError as error:
            print("connect(kv)" in str(error), end=" ")
        optimizer.connect(kv)
        (weight * kv.rank).backward()
        optimizer.step()
        print(weight.item())
        """,
        2,
    )
    assert printed == ["True 0.5"] * 2
