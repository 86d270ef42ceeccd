"""Random training scripts end with one process's weights, and resume to the bit."""

import numpy as np
import pytest

import plait
from support.processes import IS_STRESS
from support.ranks import printed_by_ranks
from support.training_script import TrainingScript, unbroken_and_resumed

SEEDS = range(1000 if IS_STRESS else 60)
pytestmark = pytest.mark.filterwarnings("ignore:.*has been compiled")
QUIET = "import warnings; warnings.filterwarnings('ignore', '.*has been compiled')"


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_end_with_the_weights_of_one_process(size, tmp_path):
    script = f"""
        {QUIET}
        from support.training_script import TrainingScript
        for seed in {SEEDS}:
            plait.save(TrainingScript(seed, kv).run(), f"{tmp_path}/{{seed}}-{{kv.rank}}")
    """
    printed_by_ranks(script, size)
    for seed in SEEDS:
        alone = TrainingScript(seed)
        first, *others = (plait.load(tmp_path / f"{seed}-{rank}") for rank in range(size))
        for key, value in alone.run().items():
            what = f"{key} of seed {seed}: {alone}"
            assert np.isfinite(value.numpy()).all(), what
            np.testing.assert_allclose(first[key].numpy(), value.numpy(), 1e-8, 1e-9, err_msg=what)
            for other in others:
                np.testing.assert_array_equal(other[key].numpy(), first[key].numpy(), what)


@pytest.mark.parametrize("seed", SEEDS)
def test_one_process_resumes_to_the_bit(seed, tmp_path):
    unbroken, resumed = unbroken_and_resumed(seed, tmp_path / "run")
    for key, value in unbroken.items():
        np.testing.assert_array_equal(resumed[key].numpy(), value.numpy(), key)


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_resume_to_the_bit(size, tmp_path):
    script = f"""
        {QUIET}
        from support.training_script import unbroken_and_resumed
        for seed in {SEEDS[::2]}:
            unbroken, resumed = unbroken_and_resumed(seed, "{tmp_path}/run", kv)
            if any(unbroken[key].tolist() != resumed[key].tolist() for key in unbroken):
                print(seed)
    """
    assert printed_by_ranks(script, size) == [""] * size
