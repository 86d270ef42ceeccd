"""Seeded training steps whose Python reads and changes state, within calls and between them."""

import collections
import random
import types

import numpy as np

import plait
from plait import nn, optim
from plait.nn import functional as F

WIDTH = 4


class StatefulProgram:
    """A step made of some of the `_use_*` methods, with `_change_*` methods between its calls."""

    def __init__(self, seed, device):
        self.device, self.plan = device, random.Random(seed)
        self.draws, self.numpy_draws = random.Random(seed), np.random.default_rng(seed)
        self.model = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(0.25), nn.Tanh()
        ).to(device, plait.float64)
        self.optimizer = optim.Adam(self.model.parameters(), lr=0.01, eps=1e-3)
        self.schedule = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.config = types.SimpleNamespace(
            loss={"gain": 1.0, "terms": [0.5]}, activation=plait.sin, table=np.ones(WIDTH)
        )
        self.ring, self.history = self._randn(3, WIDTH), collections.deque(maxlen=2)
        self.kept, self.hooks, self.count = {}, [], 0

    def _randn(self, *shape):
        return plait.randn(shape, dtype="float64", device=self.device)

    def _use_model(self, x, state):
        return self.model(x)

    def _use_settings(self, x, state):
        loss = self.config.loss
        return self.config.activation(x) * loss["gain"] + sum(loss["terms"])

    def _use_array(self, x, state):
        return x * plait.asarray(self.config.table, device=self.device)

    def _use_mixup(self, x, state):
        share = self.numpy_draws.beta(2, 2)
        return x * share + x[self.draws.sample(range(len(x)), len(x))] * (1 - share)

    def _use_layer_drop(self, x, state):
        return x if self.draws.random() < 0.5 else F.softmax(x, self.draws.choice([0, 1]))

    def _use_counter(self, x, state):
        self.count += 1
        return F.dropout(x, 1 / (2 + self.count)) + self.count % 3

    def _use_carried_state(self, x, state):
        state["hidden"] = state.get("hidden", 0) * 0.5 + x.detach().mean(axis=0)
        return x + state["hidden"]

    def _use_history(self, x, state):
        self.history.append(x.detach()[self.count % len(x)])
        return x - plait.stack(list(self.history)).mean(axis=0)

    def _use_ring(self, x, state):
        state["place"] = place = state.get("place", 0) + 1
        self.ring[place % 3] = x.detach()[0]
        return x * plait.cos(self.ring[(place * 2) % 3]) + self.ring.mean()

    def _use_in_place(self, x, state):
        y = x * 2
        y[:, self.draws.randrange(WIDTH)] = self.draws.random()
        (y.__iadd__ if self.draws.random() < 0.5 else y.__isub__)(x)
        return y

    def _use_mode(self, x, state):
        self.model[2].train(not self.model[2].training)
        with plait.no_grad():
            target = self.model(x)
        return x + target

    def _use_noise(self, x, state):
        if self.draws.random() < 0.2:
            plait.manual_seed(self.count)
        return x + plait.randn_like(x) * 0.1

    def _change_settings(self):
        self.config.loss["gain"] = self.plan.uniform(0.5, 1.5)
        self.config.loss["terms"].append(self.plan.uniform(-1, 1))

    def _change_function(self):
        self.config.activation = self.plan.choice([plait.sin, plait.tanh, F.silu])

    def _change_array(self):
        self.config.table[self.plan.randrange(WIDTH)] += 0.25

    def _change_mode(self):
        self.model.train(not self.model.training)

    def _change_layer(self):
        self.model[2].p = self.plan.choice([0.0, 0.1, 0.5])
        self.model[1].momentum = self.plan.random()

    def _change_frozen(self):
        self.model[0].bias.requires_grad = not self.model[0].bias.requires_grad

    def _change_hooks(self):
        factor, layer = self.plan.uniform(0.5, 1.5), self.plan.choice(list(self.model))
        if self.hooks and self.plan.random() < 0.4:
            self.hooks.pop().remove()
        elif self.plan.random() < 0.5:
            self.hooks.append(layer.register_forward_hook(lambda _, __, y: y * factor))
        else:
            self.hooks.append(layer.register_forward_hook(lambda _, __, y: self.kept.update(y=y)))

    def _change_backward_hooks(self):
        def scale(module, inputs, outputs):
            return (inputs[0] * self.config.loss["gain"],)

        self.hooks.append(self.model[3].register_full_backward_hook(scale))

    def _change_kept_tensor(self):
        for tensor in self.history:
            tensor *= 0.5

    def _methods(self, prefix):
        return [getattr(self, name) for name in sorted(dir(self)) if name.startswith(prefix)]

    def run(self, wrap):
        """Returns every result, and the final state."""
        stages = [*self.plan.choices(self._methods("_use_"), k=4), self._use_model]
        period, is_all_inside = self.plan.choice([1, 1, 2]), self.plan.random() < 0.7
        state, losses = {}, []

        def learn(loss):
            loss.backward()
            if len(losses) % period == 0:
                self.optimizer.step()
                self.schedule.step()
                self.optimizer.zero_grad()

        @wrap
        def step(x, state):
            for stage in stages:
                x = stage(x, state)
            losses.append((x**2).mean())
            if is_all_inside:
                learn(losses[-1])
            return x.detach()

        results = []
        for _ in range(10):
            results.append(step(self._randn(self.plan.choice([3, 3, 3, 5]), WIDTH), state))
            if not is_all_inside:
                learn(losses[-1])
            for change in self.plan.sample(self._methods("_change_"), self.plan.randrange(3)):
                change()
        grads = [each.grad for each in self.model.parameters()]
        tensors = [self.model.state_dict(), self.optimizer.state_dict(), self.ring, grads]
        return results, losses, state, self.kept, list(self.history), self.count, tensors
