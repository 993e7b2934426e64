"""Our 3-D classifiers in ordinary PyTorch, with the same shortcuts and the same order of layers."""

import torch
from torch import nn
from torch.nn import functional

_EPSILON, _MOMENTUM = 1e-3, 0.01
_MIXED = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


class Framing(nn.Module):
    """In training, for scans of 24 slices or fewer. The crop is rounded to whole pixels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        side, views = x.shape[-1], []
        for scan in x.clamp(0, 0.8):
            top, left = ((50 + torch.randint(16, (2,))) * side // 256).tolist()
            view = scan[..., top : top + 140 * side // 256, left : left + 140 * side // 256]
            view = view.flip(-1) if torch.rand(()) < 0.5 else view
            views.append(functional.interpolate(view, (side, side), mode="bilinear"))
        return torch.stack(views)


class Residual(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.first, self.second, self.third = (_conv(n, width, 3) for n in (before, width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.first(x).relu_()
        return y + self.third(self.second(y).relu_()).relu_()


def resnet3d(channels: int, outputs: int) -> nn.Module:
    layers = [Framing(), nn.Conv3d(channels, 16, 3, padding=1), nn.MaxPool3d((1, 2, 2)), nn.ReLU(), _norm(16)]
    for before, width, depth in ((16, 16, 1), (16, 32, 2), (32, 64, 2)):
        layers += [Residual(before, width), nn.MaxPool3d((depth, 2, 2)), _norm(width)]
    head = nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, outputs)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), *head)


class Stem(nn.Conv3d):
    """For even sides."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.conv3d(functional.pad(x, (2, 3) * 3), self.weight.sum(1, keepdim=True), stride=2)


class Mixed(nn.Module):
    def __init__(self, before: int, a: int, b: int, c: int, d: int, e: int, f: int) -> None:
        super().__init__()
        self.widths = [b, d]
        self.direct = _conv(before, a, 1)
        self.narrow = nn.Sequential(_conv(before, b + d, 1), _offset_norm(b + d), nn.ReLU(True))
        self.wide = nn.ModuleList([_conv(b, c, 3), _conv(d, e, 3)])
        self.pooled = nn.Sequential(nn.MaxPool3d(3, 1, 1), _conv(before, f, 1))
        self.norm = _offset_norm(a + c + e + f)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.narrow(x).split(self.widths, 1)
        wide = [layer(part) for layer, part in zip(self.wide, parts, strict=True)]
        return self.norm(torch.cat([self.direct(x), *wide, self.pooled(x)], 1))


class Features(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.relu().mean((3, 4))
        return x @ x.new_tensor([0.25, 0.5, 0.25]) if x.shape[-1] == 3 else x.mean(-1)


def i3d(channels: int, outputs: int) -> nn.Module:
    """For sides that are multiples of 32 and depths that are multiples of 8, where `ceil_mode` is `SAME`."""
    pools = [
        nn.MaxPool3d(window, stride, ceil_mode=True)
        for window, stride in (((1, 3, 3), (1, 2, 2)), (3, 2), (2, 2))
    ]
    layers = [Framing(), Stem(3 * channels, 64, 7, bias=False), _offset_norm(64), pools[0]]
    for width, window in ((64, 1), (192, 3)):
        layers += [nn.ReLU(True), _conv(64, width, window), _offset_norm(width)]
    for pool, blocks in zip(pools, _MIXED, strict=True):
        layers.append(pool)
        for a, b, c, d, e, f in blocks:
            layers += [nn.ReLU(True), Mixed(width, a, b, c, d, e, f)]
            width = a + c + e + f
    layers.append(Features())
    for before, after in ((width, 32), (32, outputs)):
        norm = nn.BatchNorm1d(before, _EPSILON, _MOMENTUM)
        layers += [norm, nn.Dropout(0.5), nn.ReLU(), nn.Linear(before, after)]
    return nn.Sequential(*layers)


def _conv(before: int, width: int, window: int) -> nn.Module:
    return nn.Conv3d(before, width, window, padding=window // 2, bias=False)


def _norm(width: int) -> nn.Module:
    return nn.BatchNorm3d(width, _EPSILON, _MOMENTUM)


def _offset_norm(width: int) -> nn.Module:
    """The scale is a constant, which keeps PyTorch's fused kernel."""
    norm = _norm(width)
    del norm.weight
    norm.register_buffer("weight", torch.ones(width))
    return norm
