"""A graph convolution over an edge list, and graph attention over a dense adjacency matrix."""

import plait as torch
from plait import nn, optim
from plait.nn import functional as F


class Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.FloatTensor(inputs, outputs))
        self.weight.data.uniform_(-0.3, 0.3)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        source, target = edges
        degree = x.new_zeros(x.size(0)).scatter_add_(0, target, x.new_ones(target.size(0)))
        scale = degree.pow(-0.5)
        scale.masked_fill_(scale == float("inf"), 0)
        x = torch.mm(x, self.weight)
        messages = x.index_select(0, source) * (scale[source] * scale[target]).unsqueeze(-1)
        return torch.zeros_like(x).index_add_(0, target, messages)


class Attention(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, outputs, bias=False)
        self.score = nn.Parameter(torch.empty(size=(2 * outputs, 1)))
        nn.init.xavier_uniform_(self.score.data, gain=1.414)

    def forward(self, x: torch.Tensor, adjacency: torch.Tensor) -> torch.Tensor:
        h = self.project(x)
        count = h.size()[0]
        pairs = torch.cat([h.repeat_interleave(count, dim=0), h.repeat(count, 1)], dim=1)
        scores = F.leaky_relu(torch.matmul(pairs, self.score).view(count, count), 0.2)
        scores = torch.where(adjacency > 0, scores, -9e15 * torch.ones_like(scores))
        return torch.matmul(scores.softmax(dim=1), h)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = Convolution(5, 8)
        self.second = Attention(8, 3)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        adjacency = torch.eye(x.size(0), device=x.device)
        adjacency[edges[1], edges[0]] = 1
        x = F.dropout(self.first(x, edges).relu(), 0.25, training=self.training)
        return F.log_softmax(self.second(x, adjacency), dim=1)


def train(model: Model) -> list[float]:
    features = torch.randn(20, 5)
    edges = (torch.rand(20, 20) < 0.15).nonzero().t().contiguous()
    labels = features[:, :3].argmax(dim=1)
    known = torch.LongTensor(range(14))
    optimizer = optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    results = []
    for _ in range(8):
        model.train()
        optimizer.zero_grad()
        output = model(features, edges)
        loss = F.nll_loss(output[known], labels[known])
        loss.backward()
        optimizer.step()
        correct = output.max(dim=1)[1].type_as(labels).eq(labels).double().sum()
        results += [loss.item(), (correct / len(labels)).item()]
    return results
