"""A variational autoencoder."""

import plait as torch
from plait import nn, optim
from plait.nn import functional as F
from plait.utils.data import DataLoader, TensorDataset


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 32), nn.ReLU(True), nn.Linear(32, 8))
        self.hidden = nn.Linear(4, 32)
        self.pixels = nn.Linear(32, 64)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        mu, logvar = self.encoder(x.view(x.size(0), -1)).chunk(2, dim=-1)
        std = logvar.mul(0.5).exp_()
        z = mu + torch.randn_like(std) * std
        return torch.sigmoid(self.pixels(F.relu(self.hidden(z)))), mu, logvar


def train(model: Model) -> list[float]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model.to(device).train()
    images = (torch.rand(48, 1, 8, 8) > 0.7).float()
    loader = DataLoader(TensorDataset(images, torch.zeros(48, dtype=torch.long)), batch_size=16)
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(3):
        for data, _ in loader:
            data = data.to(device, non_blocking=True)
            optimizer.zero_grad(set_to_none=True)
            decoded, mu, logvar = model(data)
            error = F.binary_cross_entropy(decoded, data.view_as(decoded), reduction="sum")
            divergence = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
            loss = (error + divergence) / data.size(0)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses
