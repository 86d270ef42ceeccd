"""Super-resolution by a residual network with channel attention and a pixel shuffle."""

import plait as torch
from plait import nn, optim
from plait.nn import functional as F


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, 8, (5, 5), (1, 1), (2, 2), padding_mode="reflect")
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding="same"), nn.PReLU())
        self.gate = nn.Linear(8, 8)
        self.tail = nn.Sequential(nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2))
        nn.init.orthogonal_(self.head.weight, nn.init.calculate_gain("relu"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = F.relu(self.head(x), inplace=True)
        residual = self.body(features).mul(0.1)
        batch, channels, _, _ = residual.size()
        gate = self.gate(residual.view(batch, channels, -1).mean(dim=2)).sigmoid()
        residual = residual * gate.view(batch, channels, 1, 1).expand_as(residual)
        residual += features
        enlarged = F.interpolate(x, scale_factor=2, mode="bicubic", align_corners=False)
        return torch.add(enlarged, self.tail(residual), alpha=0.5)


def train(model: Model) -> list[float]:
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    results = []
    for _ in range(6):
        target = torch.rand(4, 3, 12, 12)
        target = torch.rot90(target.flip(-1), 1, [2, 3])
        small = F.avg_pool2d(target, 2)
        optimizer.zero_grad()
        loss = torch.sqrt((model(small) - target).pow(2) + 1e-6).mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        with torch.inference_mode():
            image = model(small).mul(255).clamp_(0, 255).round().div(255)
            error = torch.mean((image - target) ** 2, dim=[1, 2, 3])
            results += [loss.item(), (-10 * torch.log10(error)).mean().cpu().item()]
    return results
