"""Networks with random weights, shaped like ResNet-18, MobileNetV2 and a small vision transformer."""

import math
from collections.abc import Callable

import numpy as np

from tosakit import Builder, Graph, Value

TYPES = ("int8", "fp32", "fp16")


class Layers:
    """Float or int8 layers. Weights and scales keep activations near a standard deviation of 1, or 32 in int8."""

    def __init__(self, dtype: str, seed: int) -> None:
        self.b = Builder()
        self.dtype = dtype
        self.quantized = dtype == "int8"
        self.rng = np.random.default_rng(seed)

    def rescale(self, x: Value, scale: float | np.ndarray, dtype: str = "int8", input_zp: int = 0) -> Value:
        fraction, exponent = np.frexp(scale)
        multiplier = np.floor(fraction * 2.0**31).astype(np.int32)
        return self.b.rescale(x, dtype, multiplier, 31 - exponent, input_zp, rounding_mode="DOUBLE_ROUND")

    def conv(self, x: Value, channels: int, kernel: int = 1, stride: int = 1, depthwise: bool = False) -> Value:
        shape = (kernel, kernel, channels, 1) if depthwise else (channels, kernel, kernel, x.shape[3])
        fan_in = math.prod(shape) // channels
        pad = []
        for size in x.shape[1:3]:
            total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
            total += -(size + total - kernel) % stride
            pad += [total // 2, total - total // 2]
        convolve = self.b.depthwise_conv2d if depthwise else self.b.conv2d
        if not self.quantized:
            weights, bias = self.rng.normal(0, fan_in**-0.5, shape), self.rng.normal(0, 0.1, channels)
            return convolve(x, weights, bias, pad, (stride, stride), acc_type=self.dtype)
        weights, bias = self.rng.integers(-127, 128, shape), self.rng.integers(-2000, 2000, channels)
        sums = convolve(x, weights, bias, pad, (stride, stride), input_zp=-3)
        return self.rescale(sums, self.rng.uniform(0.9, 1.4, channels) / (74 * fan_in**0.5))

    def relu6(self, x: Value) -> Value:
        return self.b.clamp(x, 0, 120 if self.quantized else 6)

    def add(self, x: Value, y: Value) -> Value:
        if not self.quantized:
            return self.b.add(x, y)
        wide = self.b.add(self.rescale(x, 0.5 * 2**20, "int32", 2), self.rescale(y, 0.4 * 2**20, "int32", -5))
        return self.rescale(wide, 1.6 * 2**-20)

    def classify(self, x: Value) -> Graph:
        return self.b.build(self.conv(self.b.avg_pool2d(x, x.shape[1:3]), 1000))

    def matmul(self, x: Value, y: Value, scale: float) -> Value:
        product = self.b.matmul(x, y)
        return self.rescale(product, scale / 32) if self.quantized else self.b.mul(product, scale)

    def table(self, x: Value, function: Callable[[np.ndarray], np.ndarray]) -> Value:
        return self.b.table(x, np.clip(np.rint(function(np.arange(-128, 128))), -128, 127).astype(np.int8))

    def layer_norm(self, x: Value) -> Value:
        b, axis, width = self.b, len(x.shape) - 1, x.shape[-1]
        if not self.quantized:
            centred = b.sub(x, b.mul(b.reduce_sum(x, axis), 1 / width))
            variance = b.reduce_sum(b.mul(b.mul(centred, centred), 1 / width), axis)
            return b.mul(b.mul(centred, b.rsqrt(b.add(variance, 1e-3))), self.rng.uniform(0.8, 1.2, width))
        wide = self.rescale(x, 1.0, "int32")
        centred = b.sub(wide, self.rescale(b.reduce_sum(wide, axis), 1 / width, "int32"))
        variance = self.rescale(b.reduce_sum(b.mul(centred, centred), axis), 1 / (64 * width))
        inverse = self.table(variance, lambda v: 256 / np.sqrt(np.maximum(v, 1)))
        return self.rescale(b.mul(centred, b.cast(inverse, "int32")), 1 / 64)

    def softmax(self, x: Value) -> Value:
        b, axis = self.b, len(x.shape) - 1
        if not self.quantized:
            powers = b.exp(b.sub(x, b.reduce_max(x, axis)))
            return b.mul(powers, b.reciprocal(b.reduce_sum(powers, axis)))
        below = self.rescale(b.sub(b.cast(x, "int32"), b.cast(b.reduce_max(x, axis), "int32")), 0.5)
        powers = b.cast(self.table(below, lambda v: 127 * np.exp(np.minimum(v, 0) / 16)), "int32")
        inverse = self.table(self.rescale(b.reduce_sum(powers, axis), 1 / 64), lambda v: 256 / np.maximum(v, 1))
        return self.rescale(b.mul(powers, b.cast(inverse, "int32")), 1 / 64)

    def gelu(self, x: Value) -> Value:
        if self.quantized:
            return self.table(x, lambda v: v / (1 + np.exp(-v / 19)))
        return self.b.mul(self.b.mul(x, 0.5), self.b.add(self.b.erf(self.b.mul(x, 0.5**0.5)), 1.0))


def residual(dtype: str, size: int = 224, width: int = 64, seed: int = 0) -> Graph:
    n = Layers(dtype, seed)
    x = n.relu6(n.conv(n.b.input("image", (1, size, size, 3), dtype), width, 7, 2))
    x = n.b.max_pool2d(x, (3, 3), (2, 2), (1, x.shape[1] % 2) * 2)
    for stage in range(8):
        channels, stride = width << stage // 2, 2 if stage in (2, 4, 6) else 1
        y = n.conv(n.relu6(n.conv(x, channels, 3, stride)), channels, 3)
        x = n.relu6(n.add(y, x if stride == 1 else n.conv(x, channels, 2, 2)))
    return n.classify(x)


def depthwise(dtype: str, size: int = 224, width: int = 8, seed: int = 0) -> Graph:
    n = Layers(dtype, seed)
    x = n.relu6(n.conv(n.b.input("image", (1, size, size, 3), dtype), 4 * width, 3, 2))
    for units, repeats, stride in [(2, 1, 1), (3, 2, 2), (4, 3, 2), (8, 4, 2), (12, 3, 1), (20, 3, 2), (40, 1, 1)]:
        for step in [stride] + [1] * (repeats - 1):
            y = n.relu6(n.conv(x, 6 * x.shape[3])) if units > 2 else x
            y = n.conv(n.relu6(n.conv(y, y.shape[3], 3, step, depthwise=True)), units * width)
            x = n.add(y, x) if y.shape == x.shape else y
    return n.classify(n.relu6(n.conv(x, 160 * width)))


def transformer(dtype: str, size: int = 224, width: int = 64, seed: int = 0, depth: int = 6) -> Graph:
    n, heads = Layers(dtype, seed), 3
    b, features, tokens = n.b, heads * width, (-(-size // 16)) ** 2
    x = b.reshape(n.conv(b.input("image", (1, size, size, 3), dtype), features, 16, 16), (1, tokens, 1, features))
    for _ in range(depth):
        normed = n.layer_norm(x)
        query, key, value = (
            b.transpose(b.reshape(n.conv(normed, features), (tokens, heads, width)), order)
            for order in ((1, 0, 2), (1, 2, 0), (1, 0, 2))
        )
        attended = n.matmul(n.softmax(n.matmul(query, key, width**-0.5)), value, 1.0)
        x = n.add(x, n.conv(b.reshape(b.transpose(attended, (1, 0, 2)), x.shape), features))
        x = n.add(x, n.conv(n.gelu(n.conv(n.layer_norm(x), 4 * features)), features))
    return n.classify(n.layer_norm(x))


NETWORKS: dict[str, Callable[..., Graph]] = {"residual": residual, "depthwise": depthwise, "transformer": transformer}
