"""A convolutional GAN with a gradient penalty."""

import plait as torch
from plait import nn, optim


def initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        module.weight.data.normal_(0.0, 0.02)
    elif isinstance(module, nn.BatchNorm2d) and module.bias is not None:
        module.bias.data.fill_(0)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.generator = nn.Sequential(
            nn.ConvTranspose2d(6, 8, 4, 1, 0, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(True),
            nn.ConvTranspose2d(8, 3, 4, 2, 1),
            nn.Tanh(),
        )
        self.critic = nn.Sequential(
            nn.Conv2d(3, 8, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(8, 1, 4, 1, 0)
        )
        self.apply(initialise)


def gradient_penalty(critic: nn.Module, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    share = torch.rand(real.size(0), 1, 1, 1, device=real.device).expand_as(real)
    mixed = (share * real + (1 - share) * fake).requires_grad_(True)
    scores = critic(mixed)
    slopes = torch.autograd.grad(
        outputs=scores, inputs=mixed, grad_outputs=torch.ones_like(scores), create_graph=True
    )[0]
    return ((slopes.reshape(slopes.size(0), -1).norm(2, dim=1) - 1) ** 2).mean()


def train(model: Model) -> list[float]:
    criterion = nn.BCEWithLogitsLoss()
    for_critic = optim.Adam(model.critic.parameters(), lr=2e-3, betas=(0.5, 0.999))
    for_generator = optim.Adam(model.generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    losses = []
    for _ in range(5):
        real = torch.randn(8, 3, 8, 8).clamp_(-1, 1)
        label = torch.full((real.size(0),), 1.0, dtype=torch.float)
        model.critic.zero_grad()
        on_real = criterion(model.critic(real).view(-1), label)
        on_real.backward()
        fake = model.generator(torch.randn(8, 6, 1, 1))
        label.fill_(0.0)
        on_fake = criterion(model.critic(fake.detach()).view(-1, 1).squeeze(1), label)
        (on_fake + 0.1 * gradient_penalty(model.critic, real, fake.data)).backward()
        for_critic.step()

        model.generator.zero_grad()
        label.fill_(1.0)
        fooled = criterion(model.critic(fake).view(-1), label)
        fooled.backward()
        for_generator.step()
        losses += [(on_real + on_fake).item(), fooled.item()]
    return losses
