"""Random training scripts end with one process's weights, and resume to the bit."""

import numpy as np
import pytest

from support.processes import IS_STRESS
from support.ranks import assert_ranks_saved, printed_by_ranks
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
        label = f"seed {seed}: {alone}"
        assert_ranks_saved(alone.run(), tmp_path / str(seed), size, label, rtol=1e-8)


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
