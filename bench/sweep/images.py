"""Races of the operators on images, in NCHW and NHWC."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.sweep.draw import Draw, Race

CHANNELS = (3, 16, 24, 32, 40, 64, 96, 128, 144, 256, 320, 512, 960)
SIDES = (7, 13, 14, 16, 19, 28, 32, 38, 56, 64, 75, 112, 128, 224)
MOST_PRODUCTS = 2**30


class Images:
    """Draws tensors as PyTorch sees them, whose axes are NCHW however they are stored."""

    def __init__(self, d: Draw) -> None:
        self.d, self.layout = d, d.choice(("NCHW", "NHWC"))

    def tensor(self, *shape: int) -> Tensor:
        last = self.layout == "NHWC"
        order = torch.channels_last if last else torch.contiguous_format
        return self.d.dense(*shape).contiguous(memory_format=order)

    def image(self, most: int = 2**22) -> Tensor:
        while True:
            batch, channels, side = map(self.d.choice, ((1, 1, 2, 4, 8), CHANNELS, SIDES))
            if 2**14 <= batch * channels * side**2 <= most:
                return self.tensor(batch, channels, side, side)

    def stored(self, t: Tensor) -> Tensor:
        return t.permute(0, 2, 3, 1) if self.layout == "NHWC" and t.ndim == 4 else t

    def race(self, inputs: list[Tensor], theirs: Callable[[], Tensor], **params: Any) -> Race:
        stored = list(map(self.stored, inputs))
        return Race(stored, {"layout": self.layout, **params}, lambda _: self.stored(theirs()))


def conv2d(d: Draw) -> Race:
    images, kind = Images(d), d.choice(("dense", "dense", "dense", "grouped", "depthwise"))
    while True:
        x, filters = images.image(), d.choice(CHANNELS)
        channels = x.shape[1]
        groups = {"dense": 1, "grouped": d.choice((2, 4, 8, 32)), "depthwise": channels}[kind]
        filters = channels if kind == "depthwise" else filters
        side = d.choice((3, 3, 5, 7) if kind == "depthwise" else (1, 1, 3, 3, 3, 5, 7))
        stride = d.choice((1, 1, 2))
        products = x.numel() * filters * side**2 // (groups * stride**2)
        if channels % groups == filters % groups == 0 and products <= MOST_PRODUCTS:
            break
    dilation = 2 if side == 3 and d.chance(0.1) else 1
    params = {
        "stride": stride,
        "padding": side // 2 * dilation,
        "dilation": dilation,
        "groups": groups,
    }
    inputs = [x, images.tensor(filters, channels // groups, side, side), d.dense(filters)]
    return images.race(inputs, partial(functional.conv2d, *inputs, **params), **params)


def conv_transpose2d(d: Draw) -> Race:
    images = Images(d)
    side, stride, padding = d.choice(((2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1)))
    x, filters = images.image(2**20), d.choice(CHANNELS)
    while x.numel() * filters * side**2 > MOST_PRODUCTS:
        x, filters = images.image(2**20), d.choice(CHANNELS)
    inputs = [x, images.tensor(x.shape[1], filters, side, side), d.dense(filters)]
    params = {"stride": stride, "padding": padding}
    return images.race(inputs, partial(functional.conv_transpose2d, *inputs, **params), **params)


def pool(function: Callable[..., Tensor], d: Draw) -> Race:
    images = Images(d)
    x = images.image()
    side, stride, padding = d.choice(((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (7, 7, 0)))
    theirs = partial(function, x, side, stride, padding)
    return images.race([x], theirs, kernel=side, stride=stride, padding=padding)


def group_norm(d: Draw) -> Race:
    images = Images(d)
    x = images.image()
    channels = x.shape[1]
    groups = d.choice([n for n in (1, 8, 32, channels) if channels % n == 0])
    affine = [d.dense(channels), d.dense(channels)]
    theirs = partial(functional.group_norm, x, groups, *affine)
    return images.race([x, *affine], theirs, groups=groups)


def batchnorm(d: Draw) -> Race:
    images = Images(d)
    x = images.image()
    weight, bias, mean, var = (d.dense(x.shape[1]).abs() + 0.5 for _ in range(4))
    return Race(
        [images.stored(x), weight, bias, mean, var],
        {"dim": images.layout.index("C")},
        lambda _: images.stored(functional.batch_norm(x, mean, var, weight, bias)),
    )


def resize(d: Draw) -> Race:
    images = Images(d)
    x = images.image(2**20)
    side = round(x.shape[-1] * d.choice((0.5, 1.5, 2, 2)))
    modes = {"nearest": "nearest-exact", "linear": "bilinear", "cubic": "bicubic"}
    mode = d.choice(list(modes))
    theirs = partial(functional.interpolate, x, side, mode=modes[mode])
    race = images.race([x], theirs, output_size=side, mode=mode)
    # PyTorch finds the nearest pixel in f32, and so may round a half the other way.
    race.comparable = mode != "nearest" or side % x.shape[-1] == 0
    return race


RACES: dict[str, Callable[[Draw], Race]] = {
    "conv2d": conv2d,
    "conv_transpose2d": conv_transpose2d,
    "maxpool2d": partial(pool, functional.max_pool2d),
    "avgpool2d": partial(pool, functional.avg_pool2d),
    "group_norm": group_norm,
    "batchnorm": batchnorm,
    "resize": resize,
}
