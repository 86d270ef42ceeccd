"""An actor-critic that learns to keep a drifting point near the origin."""

import numpy as np

import plait as torch
from plait import nn, optim
from plait.distributions import Categorical
from plait.nn import functional as F


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Linear(2, 16)
        self.actor = nn.Linear(16, 3)
        self.critic = nn.Linear(16, 1)

    def forward(self, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = torch.tanh(self.body(state))
        return F.softmax(self.actor(hidden), dim=-1), self.critic(hidden)


def train(model: Model) -> list[float]:
    optimizer = optim.RMSprop(model.parameters(), lr=3e-3)
    losses = []
    for episode in range(5):
        state = np.array([1.0, -0.1 * episode])
        log_probs, values, entropies, rewards = [], [], [], []
        for _ in range(10):
            probs, value = model(torch.from_numpy(state).float().unsqueeze(0))
            policy = Categorical(probs)
            action = policy.sample()
            log_probs.append(policy.log_prob(action))
            entropies.append(policy.entropy())
            values.append(value)
            state = state + np.array([state[1], 0.1 * (action.item() - 1)])
            rewards.append(-abs(float(state[0])))

        totals: list[float] = []
        for reward in reversed(rewards):
            totals.insert(0, reward + 0.9 * (totals[0] if totals else 0))
        returns = torch.tensor(totals)
        returns = (returns - returns.mean()) / (returns.std(dim=0) + 1e-8)
        estimates = torch.cat(values).squeeze(-1)
        advantages = returns - estimates.detach()
        loss = -(torch.cat(log_probs) * advantages).sum() - 0.01 * torch.stack(entropies).sum()
        loss = loss + F.smooth_l1_loss(estimates, returns, reduction="sum")
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses
