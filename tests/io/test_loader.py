import collections
import pickle

import numpy as np
import pytest

import plait
from plait.data import ArrayDataset, DataLoader, PadCollate, Subset, default_collate
from support.devices import DEVICES


def positions(count):
    return ArrayDataset(np.arange(count))


def epoch_of(loader):
    return [batch.tolist() for (batch,) in loader]


@pytest.mark.parametrize(
    ("count", "batch_size", "drop_last", "expected"),
    [
        (5, 2, False, [[0, 1], [2, 3], [4]]),
        (5, 2, True, [[0, 1], [2, 3]]),
        (4, 2, False, [[0, 1], [2, 3]]),
        (2, 2**63 - 1, False, [[0, 1]]),
        (2, 3, True, []),
        (0, 3, False, []),
    ],
)
def test_batches_and_length(count, batch_size, drop_last, expected):
    loader = DataLoader(positions(count), np.int64(batch_size), drop_last=drop_last)
    assert len(loader) == len(expected)
    assert epoch_of(loader) == epoch_of(loader) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_shuffled_rows_stay_together_and_keep_their_dtypes(device):
    images = np.random.default_rng(0).normal(size=(50, 3, 4, 4)).astype(np.float16)
    labels = np.arange(50) + 16_777_217
    dataset = ArrayDataset(plait.asarray(images, device=device), labels)
    seen = []
    for x, y in DataLoader(dataset, 8, shuffle=True):
        assert (x.dtype, y.dtype) == (plait.float16, plait.int64)
        assert (x.device, y.device) == (plait.Device(device), plait.Device("cpu"))
        np.testing.assert_array_equal(x.numpy(), images[y.numpy() - 16_777_217])
        seen += y.tolist()
    assert seen != sorted(seen) == labels.tolist()


def test_the_order_depends_on_seed_and_epoch_alone():
    def run(seed, disturb=lambda: None):
        plait.manual_seed(seed)
        loader = DataLoader(positions(30), 30, shuffle=True)
        epochs = []
        for _ in range(3):
            disturb()
            epochs.append(tuple(epoch_of(loader)[0]))
        return epochs

    assert run(0) == run(0, lambda: plait.rand(3)) == run(0, lambda: plait.manual_seed(9))
    assert len({*run(0), *run(1)}) == 6


def test_two_loaders_have_different_orders():
    plait.manual_seed(0)
    first, second = (DataLoader(positions(30), 30, shuffle=True) for _ in range(2))
    assert epoch_of(first) != epoch_of(second)


def test_the_order_is_the_one_that_cpp_gives():
    # data_test.cc expects the same numbers.
    plait.manual_seed(7)
    loader = DataLoader(positions(6), 4, shuffle=True)
    assert [epoch_of(loader), epoch_of(loader)] == [[[2, 1, 0, 3], [5, 4]], [[3, 5, 0, 2], [4, 1]]]


def test_state_counts_the_batches_handed_out():
    def progress():
        return loader.state.epoch, loader.state.batches_consumed

    loader = DataLoader(positions(6), 2, shuffle=True)
    seed = loader.state.seed
    assert progress() == (0, 0)
    assert [progress() for _ in loader] == [(0, 1), (0, 2), (0, 3)]
    abandoned = iter(loader)
    next(abandoned)
    assert progress() == (1, 1)
    next(iter(loader))
    assert len(list(abandoned)) == 2
    assert progress() == (3, 0)
    assert loader.state.seed == seed


def test_loops_at_the_same_time_are_whole_epochs():
    loader = DataLoader(range(20), 1, shuffle=True)
    first, second = zip(
        *[(a.item(), b.item()) for a, b in zip(loader, loader, strict=True)], strict=True
    )
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))


def test_a_batch_that_fails_is_not_consumed():
    loader = DataLoader([1, 2, None, 4], 2)
    with pytest.raises(TypeError, match="NoneType"):
        list(loader)
    assert loader.state.batches_consumed == 1


def test_changing_a_batch_leaves_the_data_set_alone():
    dataset = positions(4)
    for (batch,) in DataLoader(dataset, 4):
        batch += 10
    assert dataset.arrays[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("subsets", [0, 2])
def test_an_array_dataset_is_batched_by_one_gather_per_array(subsets):
    dataset, expected = ArrayDataset(np.ones((64, 3)), np.arange(64)), np.arange(64)
    for _ in range(subsets):
        indices = [-1, *range(30, 3, -1)] * 2
        dataset, expected = Subset(dataset, indices), expected[indices]
    before = plait._C.testing.operator_calls()
    _, labels = next(iter(DataLoader(dataset, 80)))
    assert sum(plait._C.testing.operator_calls().values()) - sum(before.values()) < 10
    assert labels.tolist() == expected.tolist()


def test_any_indexable_gives_the_batches_of_an_array_dataset():
    def shuffled(dataset):
        plait.manual_seed(3)
        return epoch_of(DataLoader(dataset, 4, shuffle=True))

    assert shuffled([(i,) for i in range(10)]) == shuffled(positions(10))


def test_a_subclass_can_change_its_samples():
    class Doubled(ArrayDataset):
        def __getitem__(self, position):
            return (super().__getitem__(position)[0] * 2,)

    assert epoch_of(DataLoader(Doubled(np.arange(3)), 2)) == [[0, 2], [4]]
    assert epoch_of(DataLoader(Subset(Doubled(np.arange(3)), [2, 1]), 2)) == [[4, 2]]


def test_collate_fn_gets_the_samples():
    loader = DataLoader(positions(3), 2, collate_fn=lambda samples: [x.item() for (x,) in samples])
    assert list(loader) == [[0, 1], [2]]


def test_a_data_set_may_grow_between_epochs():
    samples = [(0,)]
    loader = DataLoader(samples, 2)
    assert epoch_of(loader) == [[0]]
    samples += [(1,), (2,)]
    assert (len(loader), epoch_of(loader)) == (2, [[0, 1], [2]])


def test_array_dataset_indexes_like_a_sequence():
    dataset = pickle.loads(pickle.dumps(ArrayDataset(np.arange(6).reshape(3, 2), [7, 8, 9])))
    assert [x.tolist() for x in dataset[-1]] == [[4, 5], 9]
    assert [y.item() for _, y in dataset] == [7, 8, 9]
    assert len(ArrayDataset(*dataset[:2])) == 2


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (ArrayDataset, ValueError, "at least one array"),
        (lambda: ArrayDataset(np.ones(3), np.ones(4)), ValueError, "3 samples, but array 1 has 4"),
        (lambda: ArrayDataset(np.ones(())), ValueError, "needs an axis of samples"),
        (lambda: list(DataLoader(Subset(positions(2), [2]))), IndexError, "ArrayDataset: index 2"),
        (lambda: DataLoader([1], 0), ValueError, "at least 1; received 0"),
        (lambda: DataLoader([1], -2), ValueError, "at least 1; received -2"),
        (lambda: DataLoader([1], 2.0), TypeError, "an integer; received 2.0"),
        (lambda: DataLoader(3), TypeError, "needs __len__ and __getitem__, or __iter__"),
        (lambda: DataLoader(iter([1]), shuffle=True), ValueError, "only be read in its own order"),
        (lambda: len(DataLoader(iter([1]))), TypeError, "has no length"),
        (lambda: DataLoader([1], num_workers=-1), ValueError, "num_workers must be at least 0"),
        (lambda: DataLoader([1], prefetch_factor=0), ValueError, "prefetch_factor must be at"),
        (lambda: list(DataLoader([1], lengths=[1, 2])), ValueError, "2 lengths for 1 samples"),
        (lambda: next(iter(DataLoader(range(2**62), shuffle=True))), MemoryError, "DataLoader"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


Pair = collections.namedtuple("Pair", "left right")


def test_default_collate_keeps_structure_and_dtypes():
    def sample(i):
        return {
            "text": f"n{i}",
            "pair": Pair(plait.full(2, float(i)), np.full(2, i, np.int16)),
            "numbers": (16_777_217 + i, i + 0.5, i > 0, np.float64(i)),
            "list": [0 if i == 0 else 1.5],
        }

    batch = default_collate([sample(0), sample(1)])
    assert batch["text"] == ["n0", "n1"]
    assert [type(batch[key]) for key in ("pair", "numbers", "list")] == [Pair, tuple, list]
    assert [(x.dtype, x.tolist()) for x in (*batch["pair"], *batch["numbers"], *batch["list"])] == [
        (plait.float32, [[0, 0], [1, 1]]),
        (plait.int16, [[0, 0], [1, 1]]),
        (plait.int64, [16_777_217, 16_777_218]),
        (plait.float32, [0.5, 1.5]),
        (plait.bool, [False, True]),
        (plait.float64, [0, 1]),
        (plait.float32, [0, 1.5]),
    ]


GRID = np.arange(24).reshape(4, 2, 3)


@pytest.mark.parametrize(
    "samples",
    [
        *(list(GRID.astype(dtype)) for dtype in ("?", "u1", "i1", "i4", "f2", "f8", ">f4")),
        *(list(GRID.ravel().astype(dtype)) for dtype in ("?", "u1", "i2", "f2", "f4")),
        list(GRID.transpose(2, 1, 0)),
        list(GRID[:, ::-1]),
        list(GRID[:, :0]),
        [np.array(1.5), np.array(2.5)],
        [GRID[0].astype("i1"), GRID[1] / 2],
        [-(2**63), 2**63 - 1],
    ],
)
def test_default_collate_stacks_as_numpy_does(samples):
    expected = np.stack(samples)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(default_collate(samples).numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["u2", "u4", "u8"])
def test_unsigned_integers_are_collated_as_int64(dtype):
    tokens = np.array([1, 65_535], dtype)
    for batch, expected in [
        (default_collate([tokens]), [[1, 65_535]]),
        (default_collate(list(tokens)), [1, 65_535]),
        (default_collate([plait.asarray([0, 0]), tokens]), [[0, 0], [1, 65_535]]),
        (PadCollate(-100, [3])([tokens]), [[1, 65_535, -100]]),
    ]:
        assert (batch.dtype, batch.tolist()) == (plait.int64, expected)
    with pytest.raises(OverflowError, match="int64 cannot hold"):
        default_collate([np.uint64(2**63)])


@pytest.mark.parametrize("device", DEVICES)
def test_default_collate_stacks_tensors_of_any_layout_and_keeps_gradients(device):
    x = plait.asarray(GRID, plait.float32, device)
    for rows, expected in (
        (x * 2, GRID * 2),
        (x.mT, GRID.swapaxes(1, 2)),
        (x[:, 0, 0], GRID[:, 0, 0]),
    ):
        batch = default_collate(list(rows))
        assert (batch.device, batch.tolist()) == (x.device, expected.tolist())
    assert default_collate([plait.asarray(1), plait.asarray(0.5)]).tolist() == [1, 0.5]
    default_collate(list(x.requires_grad_())).sum().backward()
    assert x.grad.tolist() == np.ones_like(GRID).tolist()


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        ([], ValueError, "no samples"),
        (
            [{"x": [np.ones(2)]}, {"x": [np.ones(3)]}],
            ValueError,
            r"shapes \(2,\) and \(3,\) differ at sample\['x'\]\[0\]",
        ),
        ([(1, 2), (1, 2, 3)], ValueError, "lengths 2 and 3"),
        ([{"a": 1}, {"a": 1, "b": 2}], ValueError, "keys"),
        ([1, "one"], TypeError, "int and str"),
        ([object()], TypeError, "cannot batch object.*collate_fn"),
    ],
)
def test_default_collate_says_where_samples_disagree(samples, error, message):
    with pytest.raises(error, match=message):
        default_collate(samples)


@pytest.mark.parametrize(("lengths", "sizes"), [([0.7, 0.2, 0.1], [8, 2, 1]), ([11, 0], [11, 0])])
def test_a_random_split_deals_out_every_sample_once(lengths, sizes):
    plait.manual_seed(0)
    parts = plait.data.random_split(range(100, 111), lengths)
    assert [len(part) for part in parts] == sizes
    dealt = [sample for part in parts for sample in part]
    assert dealt != sorted(dealt) == list(range(100, 111))
    with pytest.raises(ValueError, match="add up to 1, or to the 11 samples"):
        plait.data.random_split(range(11), [5, 5])
