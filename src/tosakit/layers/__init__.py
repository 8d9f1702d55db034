"""Framework-level layers over `Builder`. Their quantized forms give the bits of LiteRT's reference kernels."""

from tosakit.layers.activations import (
    absolute,
    elu,
    exp,
    gelu,
    hard_swish,
    leaky_relu,
    log,
    negate,
    prelu,
    relu,
    rsqrt,
    sigmoid,
    sqrt,
    tanh,
)
from tosakit.layers.arithmetic import (
    add,
    cast,
    compare,
    concat,
    div,
    floor_div,
    floor_mod,
    maximum,
    minimum,
    mul,
    power,
    sign,
    squared_difference,
    stack,
    sub,
)
from tosakit.layers.convolution import conv2d, conv3d, depthwise_conv2d, transpose_conv2d
from tosakit.layers.dot_products import batch_matmul, fully_connected
from tosakit.layers.graphs import Support, Variable, build, input, output, supports, wrap
from tosakit.layers.indexing import gather, gather_nd, one_hot, scatter_nd
from tosakit.layers.movement import (
    batch_to_space,
    broadcast_to,
    crop,
    depth_to_space,
    expand_dims,
    pad,
    reshape,
    reverse,
    space_to_batch,
    space_to_depth,
    split,
    strided_slice,
    tile,
    transpose,
    unstack,
)
from tosakit.layers.normalization import l2_normalize, log_softmax, softmax
from tosakit.layers.reduction import (
    argmax,
    argmin,
    mean,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_min,
    reduce_product,
    reduce_sum,
)
from tosakit.layers.resizing import resize
from tosakit.layers.scaling import dequantize, quantize
from tosakit.layers.tensor import Quant, Tensor, constant, select
from tosakit.layers.tidying import simplify
from tosakit.layers.windows import avg_pool2d, max_pool2d

__all__ = [
    "Quant", "Support", "Tensor", "Variable", "absolute", "add", "argmax", "argmin", "avg_pool2d", "batch_matmul",
    "batch_to_space", "broadcast_to", "build", "cast", "compare", "concat", "constant", "conv2d", "conv3d", "crop",
    "depth_to_space", "depthwise_conv2d", "dequantize", "div", "elu", "exp", "expand_dims", "floor_div", "floor_mod",
    "fully_connected", "gather", "gather_nd", "gelu", "hard_swish", "input", "l2_normalize", "leaky_relu", "log",
    "log_softmax", "max_pool2d", "maximum", "mean", "minimum", "mul", "negate", "one_hot", "output", "pad", "power",
    "prelu", "quantize", "reduce_all", "reduce_any", "reduce_max", "reduce_min", "reduce_product", "reduce_sum", "relu",
    "reshape", "resize", "reverse", "rsqrt", "scatter_nd", "select", "sigmoid", "sign", "simplify", "softmax",
    "space_to_batch", "space_to_depth", "split", "sqrt", "squared_difference", "stack", "strided_slice", "sub",
    "supports", "tanh", "tile", "transpose", "transpose_conv2d", "unstack", "wrap",
]  # fmt: skip
