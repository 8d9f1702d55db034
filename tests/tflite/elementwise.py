import numpy as np

from tflite.cases import camel, case
from tflite.making import QUANTIZED


def broadcasting(m, rank=4):
    shape = m.shape(0, rank, 7) if m.flag() else [m.size(20, 40), m.size(20, 40)]
    other = [m.pick(size, size, 1) for size in shape][m.size(0, len(shape)) * m.flag() :]
    return m.pick((shape, other), (other, shape), (shape, shape))


def sweep(m, dtype, quant=None, lowest=None):
    """An input with every code of a quantized type."""
    data = m.random(dtype, [*m.shape(0, 3), 100])
    if dtype in QUANTIZED:
        data = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).reshape(2, -1, 4)
    if lowest is not None:
        data = np.maximum(data, lowest) if quant else np.abs(data)
    return m.input(dtype, data.shape, quant, data)


@case("ABS ELU EXP HARD_SWISH RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 NEG CEIL FLOOR ROUND SIN COS SIGN SQUARE LOGICAL_NOT")
def unary(m, name, dtype):
    quant = m.quant(dtype)
    m.op(name, [sweep(m, dtype, quant)], m.output(dtype, m.pick(quant, m.quant(dtype), m.quant(dtype))))


@case("LOG SQRT RSQRT")
def of_positive(m, name, dtype):
    quant = m.quant(dtype)
    lowest = None if name == "LOG" and quant else quant[1] if quant else 0
    m.op(name, [sweep(m, dtype, quant, lowest)], m.output(dtype, m.quant(dtype)))


@case("LOGISTIC TANH")
def squashing(m, name, dtype):
    out = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(dtype)
    out = m.quant(dtype, 2) if name == "TANH" and dtype != "int16" else out
    m.op(name, [sweep(m, dtype, m.quant(dtype, m.pick(1, 16, 16, 50)))], m.output(dtype, out))


@case("GELU LEAKY_RELU")
def with_option(m, name, dtype):
    fields = {"approximate": m.flag()} if name == "GELU" else {"alpha": m.pick(0.01, 0.2, 0.5, 1.7, -0.3, 0.0)}
    m.op(name, [sweep(m, dtype, m.quant(dtype))], m.output(dtype, m.quant(dtype)), camel(name), **fields)


@case("PRELU")
def prelu(m, name, dtype):
    shape, alpha_type = m.shape(2, 4, 20), "int8" if dtype == "int16" else dtype
    alpha = m.random(alpha_type, m.pick(shape[-1:], shape[1:], shape))
    inputs = [m.input(dtype, shape, m.quant(dtype)), m.const(alpha, alpha_type, m.quant(alpha_type, 1))]
    m.op(name, inputs, m.output(dtype, m.quant(dtype)))


def pair(m, dtype, quants, nonzero=False, rank=4):
    a, b = (m.random(dtype, shape) for shape in broadcasting(m, rank))
    if nonzero:
        zero = quants[1][1] if quants[1] else 0
        b = np.where(b == zero, zero + 1 if zero < 100 else zero - 1, b)
        a = np.maximum(a, -np.iinfo(dtype).max) if a.dtype.kind == "i" else a  # C leaves lowest / -1 undefined
    return [m.input(dtype, a.shape, quants[0], a), m.operand(b, dtype, quants[1])]


@case("DIV")
def divide(m, name, dtype):
    quants = [m.quant(dtype), m.quant(dtype), m.quant(dtype)]
    if not quants[0]:
        inputs = pair(m, dtype, quants, True)
    else:  # LiteRT shifts by more than 31 bits, which C leaves undefined, for a quotient below one step
        a, b = (m.random(dtype, [3000]) for _ in range(2))
        real_a, real_b = ((x.astype(int) - zero) * scale for x, (scale, zero) in zip((a, b), quants))
        defined = (real_b != 0) & (np.abs(real_a) >= np.abs(real_b) * quants[2][0])
        inputs = [m.operand(x[defined], dtype, quant) for x, quant in zip((a, b), quants)]
    m.op(name, inputs, m.output(dtype, quants[2]), "Div", fused_activation_function=m.pick(0, 0, 1, 2, 3))


@case("ADD SUB MUL")
def arithmetic(m, name, dtype):
    fields = {"fused_activation_function": m.pick(0, 0, 1, 2, 3)}
    quants = [m.quant(dtype, m.pick(8, 8, 0.5)) for _ in range(2)] + [m.quant(dtype, m.pick(16, 16, 1))]
    if name in ("ADD", "SUB"):
        fields["pot_scale_int16"] = dtype == "int16" and m.flag()
        if fields["pot_scale_int16"]:
            quants = [(2.0 ** (-10 - shift), 0) for shift in (*m.rng.permutation([0, m.size(0, 3)]), 0)]
    alike = fields.get("pot_scale_int16")  # that kernel cannot broadcast
    inputs = [m.input(dtype, [9, 50], quant) for quant in quants[:2]] if alike else pair(m, dtype, quants, rank=5)
    m.op(name, inputs, m.output(dtype, quants[2]), camel(name), **fields)


@case("SQUARED_DIFFERENCE")
def squared_difference(m, name, dtype):
    m.op(name, pair(m, dtype, [m.quant(dtype), m.quant(dtype)]), m.output(dtype, m.quant(dtype, 60)))


@case("MAXIMUM MINIMUM LOGICAL_AND LOGICAL_OR BITWISE_XOR FLOOR_DIV FLOOR_MOD")
def binary(m, name, dtype):
    quant = m.quant(dtype) if name.startswith("M") else None
    m.op(name, pair(m, dtype, [quant, quant], name.startswith("FLOOR")), m.output(dtype, quant))


@case("RIGHT_SHIFT")
def right_shift(m, name, dtype):
    shape = m.shape()
    amounts = m.rng.integers(0 if dtype == "uint8" else -2, 40, shape)
    m.op(name, [m.input(dtype, shape), m.operand(amounts, dtype)], m.output(dtype))


@case("ATAN2 ADD_N")
def same_shapes(m, name, dtype):
    shape = m.shape(2, 4, 9)
    m.op(name, [m.input(dtype, shape) for _ in range(2 if name == "ATAN2" else m.size(2, 4))], m.output(dtype))


@case("POW")
def power(m, name, dtype):
    shape = m.shape()
    if dtype == "int32":
        base, exponent = m.rng.integers(-6, 7, shape), m.rng.integers(0, 10, m.pick(shape, []))
    else:
        base, exponent = m.random(dtype, shape) / 2, m.pick(m.random(dtype, shape) / 2, 2, 3, 0.5, -1, 0)
    m.op(name, [m.input(dtype, shape, None, base), m.operand(exponent, dtype)], m.output(dtype))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")
def comparison(m, name, dtype):
    quant = m.quant(dtype, m.pick(0.5, 8, 40))
    m.op(name, pair(m, dtype, [quant, m.pick(quant, m.quant(dtype))]), m.output("bool"))


@case("SELECT SELECT_V2")
def select(m, name, dtype):
    shape, quant = m.shape(), m.quant(dtype)
    shapes = [m.pick(shape, shape[:1], []), shape, shape]
    if name == "SELECT_V2":
        shapes = [[m.pick(size, 1) for size in shape][m.size(0, 1) :] for _ in range(3)]
    inputs = [m.input("bool", shapes[0]), *(m.input(dtype, one, quant) for one in shapes[1:])]
    m.op(name, inputs, m.output(dtype, quant, shape if name == "SELECT" else np.broadcast_shapes(*shapes)))


@case("CAST")
def cast(m, name, dtype):
    data, target = m.random(dtype, m.shape()), m.pick("float32", "float16", "int8", "uint8", "int16", "int32", "bool")
    data = np.abs(data).astype(dtype) if target == "uint8" and data.dtype.kind in "fc" else data
    m.op(name, [m.input(dtype, data.shape, None, data)], m.output(target))


@case("QUANTIZE")
def quantize(m, name, dtype):
    targets = {"float32": QUANTIZED, "int16": ("int8", "int16", "int32"), "int32": ("int8", "int16")}
    target = m.pick(*targets.get(dtype, ("int8", "uint8", "int16") if dtype == "uint8" else ("int8", "uint8")))
    quant = m.quant(target, m.pick(8, 8, 0.1)) or (1e-5, 0)
    if dtype != "float32":
        m.op(name, [sweep(m, dtype, m.quant(dtype) or (0.01, 0))], m.output(target, quant))
        return
    if target != "int16" and m.flag():
        quant = (quant[0] * m.rng.uniform(0.5, 2, 5), m.rng.integers(0, 100, 5), 0)
    ties = np.float32((np.arange(-300, 300) + 0.5) * m.pick(1, 101) * np.reshape(quant[0], (-1, 1)))
    data = (np.broadcast_to(ties, (5, 600)).view(np.int32) + np.arange(-2, 3)[:, None, None]).astype(np.int32)
    m.op(name, [m.input(dtype, (5, 5, 600), None, data.view(np.float32).swapaxes(0, 1))], m.output(target, quant))


@case("DEQUANTIZE")
def dequantize(m, name, dtype):
    if dtype == "int4":
        x = m.tensor(dtype, [3, 5], (0.3, 0), m.random("uint8", [8]))
    elif dtype in ("int8", "uint8") and m.flag():
        x = m.operand(m.random(dtype, [2, 3, 4]), dtype, (m.rng.uniform(0.1, 1, 3), m.rng.integers(0, 100, 3), 1))
    else:
        x = sweep(m, dtype, m.quant(dtype))
    m.op(name, [x], m.output("float32"))


@case("FAKE_QUANT")
def fake_quant(m, name, dtype):
    fields = {"min": m.rng.uniform(-6, 1), "max": m.rng.uniform(2, 6), "num_bits": m.pick(4, 8, 16)}
    m.op(name, [sweep(m, dtype)], m.output(dtype), "FakeQuant", **fields)


@case("BUCKETIZE")
def bucketize(m, name, dtype):
    boundaries = sorted(m.random(dtype, m.size()).tolist())
    m.op(name, [sweep(m, dtype)], m.output("int32"), "Bucketize", boundaries=boundaries)


@case("REAL IMAG COMPLEX_ABS")
def complex_part(m, name, dtype):
    m.op(name, [m.input(dtype, m.shape())], m.output("float32"))
