"""Uses the extension eagerly, compiled and in a graph file: returns.py LIBRARY"""

import sys
import tempfile
from pathlib import Path

import plait

extension = plait.load_library(sys.argv[1])


def returns(rewards: plait.Tensor) -> plait.Tensor:
    result: plait.Tensor = extension.discounted_sum(rewards, 0.5, reverse=True)
    return result


rewards = plait.asarray([0.0, 0.0, 4.0], requires_grad=True)
returns(rewards).sum().backward()
print("Eager:", returns(rewards).tolist())
print("Gradient:", rewards.grad)
print("Compiled:", plait.compile(returns)(rewards).tolist())

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "returns.plait")
    plait.trace(returns, rewards, free_dims={0: "length"}).save(path)
    print("From a graph file:", plait.Graph.load(path)(plait.ones(4)).tolist())
