import collections

import numpy as np
import pytest

import plait
from plait.data import DataLoader, PadCollate, TokenFile


def windows(dataset):
    return [(x.tolist(), y.tolist()) for x, y in dataset]


def test_windows_and_their_targets(tmp_path):
    np.array([60_000, 1, 2, 3, 4, 5, 6, 7], np.uint16).tofile(tmp_path / "bare")
    dataset = TokenFile(tmp_path / "bare", 3, "uint16")
    assert windows(dataset) == [([60_000, 1, 2], [1, 2, 3]), ([3, 4, 5], [4, 5, 6])]
    assert {x.dtype for x in dataset[-1]} == {plait.int64}
    strided = TokenFile(tmp_path / "bare", 2, plait.int16, stride=1, offset=8)
    assert windows(strided) == [([4, 5], [5, 6]), ([5, 6], [6, 7])]


def test_a_numpy_file_is_known_by_its_header(tmp_path):
    with open(tmp_path / "tokens.bin", "wb") as file:
        np.save(file, np.array([16_777_217, 2], ">u4"))
    assert windows(TokenFile(tmp_path / "tokens.bin", 1)) == [([16_777_217], [2])]
    with pytest.raises(ValueError, match="its header says >u4"):
        TokenFile(tmp_path / "tokens.bin", 1, "uint16")


def test_a_file_larger_than_memory_is_only_mapped(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.seek(2**38 - 1)
        file.write(b"\1\2")
    dataset = TokenFile(tmp_path / "huge", 2, "uint8")
    assert len(dataset) == 2**37
    assert [x.tolist() for x in dataset[-1]] == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("content", "dtype", "message"),
    [
        (bytes(8), None, "pass a dtype"),
        (bytes(9), "uint16", "not a multiple"),
        (b"", "uint16", "empty"),
        (bytes(4), "uint16", "has 2 tokens; a window needs 3"),
        (np.zeros(9), None, "float64 of shape"),
        (np.zeros((9, 9), int), None, r"shape \(9, 9\)"),
        (np.array([{}] * 9), None, "Python objects"),
    ],
)
def test_bad_token_files(tmp_path, content, dtype, message):
    path = tmp_path / "tokens.npy"
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    with pytest.raises(ValueError, match=f"tokens.npy.*{message}"):
        TokenFile(path, 2, dtype)


@pytest.mark.parametrize(("longest", "padded"), [(0, 8), (8, 8), (9, 16), (100, 128)])
def test_padding_goes_to_a_power_of_two(longest, padded):
    batch = PadCollate()([[], [16_777_217] * longest])
    assert batch.dtype == plait.int64
    assert batch.tolist() == [[0] * padded, [16_777_217] * longest + [0] * (padded - longest)]


Sample = collections.namedtuple("Sample", "frames targets size")


def test_each_item_has_its_own_padding():
    samples = [
        {"pair": Sample(np.ones((n, 2), np.float16), plait.arange(n), [n, n]), "n": n, "name": "a"}
        for n in (1, 3)
    ]
    batch = PadCollate({"pair": (0, -100, None)}, lengths=[6, 2, 4])(samples)
    frames, targets, size = batch["pair"]
    assert (frames.dtype, frames.shape, frames.sum().item()) == (plait.float16, (2, 4, 2), 8)
    assert targets.tolist() == [[0, -100, -100, -100], [0, 1, 2, -100]]
    assert size.tolist() == [[1, 1], [3, 3]]
    assert (batch["n"].tolist(), batch["name"]) == ([1, 3], ["a", "a"])
    tokens, labels = PadCollate(9, [2])([([1], 5), ([2, 3], 6)])
    assert (tokens.tolist(), labels.tolist()) == ([[1, 9], [2, 3]], [5, 6])


@pytest.mark.parametrize(
    ("collate", "samples", "message"),
    [
        (PadCollate(lengths=[2]), [[1, 2, 3]], "has 3 items, and the greatest of the lengths is 2"),
        (PadCollate((0, 0)), [([1],)], "does not fit 1 items"),
        (PadCollate({"id": 0}), [{"ids": [1]}], "does not fit the keys"),
        (PadCollate((0, 0)), [[1]], "with one number"),
        (PadCollate(), [np.ones((1, 2)), np.ones((1, 3))], "shapes"),
        (PadCollate(), [([1],), ([1], 2)], "lengths 1 and 2"),
        (PadCollate(-100), [np.ones(2, np.uint8)], "cannot pad plait.uint8 with -100"),
        (PadCollate(0.5), [[1]], "cannot pad plait.int64 with 0.5"),
    ],
)
def test_what_cannot_be_padded(collate, samples, message):
    with pytest.raises(ValueError, match=message):
        collate(samples)


def test_bucketing_spares_padding_and_compiling_and_still_shuffles():
    lengths = np.random.default_rng(0).integers(1, 129, 603)
    texts = [(i, [1] * length) for i, length in enumerate(lengths)]
    plait.manual_seed(0)
    loader = DataLoader(texts, 8, shuffle=True, lengths=lengths, collate_fn=PadCollate())
    count = plait.compile(lambda tokens: tokens.sum())
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert sorted(i for ids, _ in batches for i in ids.tolist()) == list(range(603))
        assert sum(count(tokens).item() for _, tokens in batches) == lengths.sum()
        # Without bucketing nearly every batch would have length 128, which is twice the mean.
        assert sum(tokens.size for _, tokens in batches) < 1.5 * lengths.sum()
        widths = [tokens.shape[1] for _, tokens in batches[:64]]
        assert widths != sorted(widths)
    assert count.compile_count <= 7
    first, second = ({frozenset(ids.tolist()) for ids, _ in batches} for batches in epochs)
    assert len(first & second) < 10


@pytest.mark.parametrize("shape", ["(9,", f"({2**70},), }}", f"({2**62},), }}", "(-9,), }"])
def test_a_token_file_with_a_damaged_header(tmp_path, shape):
    header = f"{{'descr': '<i8', 'fortran_order': False, 'shape': {shape}".ljust(117) + "\n"
    (tmp_path / "t.npy").write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + bytes(72))
    with pytest.raises(ValueError, match=r"TokenFile: cannot read '.*t\.npy'"):
        plait.data.TokenFile(tmp_path / "t.npy", 2)
