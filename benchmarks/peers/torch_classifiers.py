"""Our image classifiers in ordinary PyTorch. Layers are made in the same order as ours."""

import torch
from torch import nn

_EPSILON = 1e-6


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class GRN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.zeros(width)) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        norms = x.norm(dim=(1, 2), keepdim=True)
        return torch.addcmul(
            self.bias, x, 1 + self.weight * norms / (norms.mean(-1, keepdim=True) + _EPSILON)
        )


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.pointwise = nn.Sequential(
            nn.LayerNorm(width, _EPSILON),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            GRN(4 * width),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.pointwise(self.depthwise(x).movedim(1, -1)).movedim(-1, 1)


def convnext_atto(channels: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(channels, 40, 4, 4), ChannelNorm(40, _EPSILON)]
    for stage, (width, depth) in enumerate(((40, 2), (80, 2), (160, 6), (320, 2))):
        if stage:
            layers += [ChannelNorm(width // 2, _EPSILON), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [Block(width) for _ in range(depth)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(320, _EPSILON), nn.Linear(320, outputs)
    return nn.Sequential(*layers, *head)


class FlattenChannelsLast(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.movedim(1, -1).flatten(1)


def cnn(channels: int, outputs: int) -> nn.Module:
    """For 28 x 28 images. As in ours, the pool comes before the ReLU, which is then cheaper."""
    layers: list[nn.Module] = []
    for before, width in ((channels, 32), (32, 64)):
        layers += [nn.Conv2d(before, width, 3, padding=1), nn.GroupNorm(8, width), nn.MaxPool2d(2), nn.ReLU()]
    head = FlattenChannelsLast(), nn.Linear(7 * 7 * 64, 128), nn.ReLU(), nn.Linear(128, outputs)
    return nn.Sequential(*layers, *head)
