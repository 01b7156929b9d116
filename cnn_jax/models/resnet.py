"""He et al. 2016, "Deep residual learning for image recognition"."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from cnn_jax.layers import BatchNorm, Conv, Dense, global_avg_pool, he_init, max_pool, relu, tap
from cnn_jax.specs import Presets


class ConvNorm(nn.Module):
    """A convolution, then BatchNorm, whose shift makes a bias needless."""

    width: int
    size: int
    stride: int = 1
    groups: int = 1
    gain: float = 1.0  # BatchNorm's scale before training

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool) -> Float[Array, "n h2 w2 width"]:
        conv = Conv(
            self.width,
            (self.size, self.size),
            self.stride,
            padding=self.size // 2,
            feature_group_count=self.groups,
            use_bias=False,
            kernel_init=he_init,
            name="conv",
        )
        return BatchNorm(first_scale=self.gain, name="norm")(conv(x), train)


def halve(x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 c"]:
    """The mean of each 2x2 window. An odd side's last pixel counts twice."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)), "edge")
    return x.reshape(x.shape[0], x.shape[1] // 2, 2, x.shape[2] // 2, 2, x.shape[3]).mean((2, 4))


class Block(nn.Module):
    """relu(F(x) + x), or relu(F(x)) without the skip."""

    width: int
    stride: int
    bottleneck: bool
    skip: bool
    pooled_skip: bool
    inner_factor: int
    groups: int
    gain: float

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool) -> Float[Array, "n h2 w2 c2"]:
        if self.bottleneck:
            inner = self.inner_factor * self.width
            y = relu(ConvNorm(inner, 1, name="layer1")(x, train))
            # The stride is on the 3x3, as in torchvision and timm. The paper has it on the first 1x1.
            y = relu(ConvNorm(inner, 3, self.stride, self.groups, name="layer2")(y, train))
            y = ConvNorm(4 * self.width, 1, gain=self.gain, name="layer3")(y, train)
        else:
            y = relu(ConvNorm(self.width, 3, self.stride, name="layer1")(x, train))
            y = ConvNorm(self.width, 3, gain=self.gain, name="layer2")(y, train)
        y = tap(self, "branch", y)
        if not self.skip:
            return relu(y)
        if self.stride != 1 or x.shape[-1] != y.shape[-1]:
            stride = self.stride
            if self.pooled_skip and stride == 2:
                x, stride = halve(x), 1
            x = ConvNorm(y.shape[-1], 1, stride, name="projection")(x, train)
        return relu(y + tap(self, "skip", x))


class ResNet(nn.Module):
    """Stages of residual blocks. `skips=False` gives the plain twin."""

    spatial_axes: ClassVar = 2

    num_classes: int
    depths: tuple[int, ...] = (2, 2, 2, 2)  # blocks in each stage
    width: int = 64  # of the first stage; each later one doubles it and halves the image
    bottleneck: bool = False
    skips: bool = True
    small_stem: bool = False  # one 3x3 convolution, in place of a stem that shrinks the image four times
    # Later variants: ResNet-D (He et al. 2019), Wide ResNet (Zagoruyko 2016) and ResNeXt (Xie et al. 2017).
    stem_widths: tuple[int, ...] = ()  # of 3x3 convolutions, in place of the stem's 7x7
    pooled_skips: bool = False  # a projection averages before it halves the image, and so drops no pixels
    inner_factor: int = 1  # widens the inside of a bottleneck
    groups: int = 1  # of a bottleneck's 3x3
    zero_branches: bool = (
        False  # each block starts as its skip alone, which helps large batches (Goyal et al. 2017)
    )

    @staticmethod
    def options_for(input_shape: tuple[int, ...]) -> dict[str, Any]:
        return {"small_stem": max(input_shape[:2]) <= 64}

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"], train: bool = False) -> Float[Array, "n classes"]:
        if self.small_stem:
            x = tap(self, "stem", relu(ConvNorm(self.width, 3, name="stem")(x, train)))
        else:
            *first, last = self.stem_widths or (self.width,)
            for i, width in enumerate(first, 1):
                x = relu(ConvNorm(width, 3, stride=2 if i == 1 else 1, name=f"stem{i}")(x, train))
            size, stride = (3, 1) if first else (7, 2)
            x = tap(self, "stem", relu(ConvNorm(last, size, stride, name="stem")(x, train)))
            x = max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))

        design = self.bottleneck, self.skips, self.pooled_skips, self.inner_factor, self.groups
        gain = 0.0 if self.zero_branches and self.skips else 1.0
        for stage, depth in enumerate(self.depths, 1):
            width = self.width * 2 ** (stage - 1)
            for i in range(1, depth + 1):
                stride = 2 if stage > 1 and i == 1 else 1
                x = Block(width, stride, *design, gain, name=f"block{stage}_{i}")(x, train)
            x = tap(self, f"stage{stage}", x)
        return Dense(self.num_classes, name="head")(tap(self, "features", global_avg_pool(x)))


MODELS: Presets = {
    "resnet18": (ResNet, {"depths": (2, 2, 2, 2)}),
    "resnet34": (ResNet, {"depths": (3, 4, 6, 3)}),
    "resnet50": (ResNet, {"depths": (3, 4, 6, 3), "bottleneck": True}),
    "resnet101": (ResNet, {"depths": (3, 4, 23, 3), "bottleneck": True}),
    "resnet152": (ResNet, {"depths": (3, 8, 36, 3), "bottleneck": True}),
    # The paper's networks for CIFAR-10, of 6n + 2 layers.
    **{
        f"resnet{6 * n + 2}": (ResNet, {"depths": (n, n, n), "width": 16, "small_stem": True})
        for n in (3, 5, 7, 9, 18)
    },
}
