import numpy as np
import pytest

from plait.text import PackedRows, Sample


def sample(ids, first_target=0):
    return Sample(np.array(ids, np.int32), np.arange(len(ids)) >= first_target)


def test_a_row_holds_whole_samples_and_then_padding():
    rows = PackedRows([sample([7, 8]), sample([3, 4, 5], 2)], 7)
    ((ids, labels, positions),) = (rows[index] for index in range(len(rows)))
    assert ids.tolist() == [3, 4, 5, 7, 8, 0, 0]
    assert labels.tolist() == [-100, -100, 5, -100, 8, -100, -100]
    assert positions.tolist() == [0, 1, 2, 0, 1, 0, 1]
    assert len(list(rows)) == 1


def test_varied_lengths_fill_the_rows_and_each_sample_comes_once():
    lengths = np.random.default_rng(0).lognormal(4.5, 0.8, 1000).clip(2, 512).astype(int)
    rows = PackedRows([sample([n + 1] * length) for n, length in enumerate(lengths)], 512)
    ids, _, _ = rows.batch(range(len(rows)), len(rows))
    assert np.bincount(ids.ravel())[1:].tolist() == lengths.tolist()
    assert lengths.sum() / ids.size > 0.99


def test_a_sample_must_fit():
    with pytest.raises(ValueError, match="3 tokens exceeds rows of 2"):
        PackedRows([sample([1, 2, 3])], 2)
