"""Writing graphs in Python. Each method checks its operator at once and infers the output."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tosakit.errors import InputError, listing, raise_for
from tosakit.graph import Block, Graph, Names, Node, Value
from tosakit.numerics import floats
from tosakit.numerics.conversion import as_array, to_stored
from tosakit.numerics.dtypes import BOOL, FP32, I8, I16, I32, I48, SHAPE, DType, Shape, dtype_named
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS
from tosakit.ops.checking import Abandon, Check, Signature
from tosakit.target import LEVEL_NONE, Version

Type = DType | str | type
Tensor = Value | Any  # anything but a Value becomes a constant
Ints = Sequence[int]
NanMode = Literal["PROPAGATE", "IGNORE"]
Body = Callable[..., Value | Sequence[Value]]


def _unary(op: str) -> Callable[["Builder", Value], Value]:
    def method(self: "Builder", x: Value) -> Value:
        return self.op(op, [x])[0]

    return method


def _binary(op: str) -> Callable[["Builder", Tensor, Tensor], Value]:
    def method(self: "Builder", a: Tensor, b: Tensor) -> Value:
        return self.op(op, self._pair(a, b))[0]

    return method


def _reduction(op: str) -> Callable[["Builder", Value, int], Value]:
    def method(self: "Builder", x: Value, axis: int) -> Value:
        return self.op(op, [x], axis=axis)[0]

    return method


class Builder:
    """Builds one graph. Levels are not applied here; `check` the result."""

    def __init__(self, version: Version | tuple[int, ...] = (1, 0, 0)) -> None:
        self.block = Block("main", "main")
        self.graph = Graph(Version(*version), [self.block])
        self.location = ""  # recorded on the operators that follow
        self._names = Names()
        self._scope: set[Value] = set()
        self._regions: dict[str, Signature] = {}
        self._variables: dict[str, Value] = {}
        self._check = Check(self.graph.version, LEVEL_NONE, self._regions, self._variables)

    # The graph's edges

    def input(self, name: str, shape: Ints, dtype: Type) -> Value:
        value = self._declare(Value(self._names.fresh(name), dtype_named(dtype), tuple(map(int, shape))))
        self.block.inputs.append(value.name)
        return value

    def output(self, value: Value, name: str | None = None) -> Value:
        self.block.outputs.append((value if name is None else self.rename(value, name)).name)
        return value

    def build(self, *outputs: Value) -> Graph:
        """The graph, with `outputs` added to those already marked."""
        for value in outputs:
            self.output(value)
        return self.graph

    def rename(self, value: Value, name: str) -> Value:
        if name != value.name and name in self._names.uses:
            raise InputError(f"the name {name!r} is taken")
        self._names.uses[name] = 0
        users = [names for node in self.block.nodes for names in (node.inputs, node.outputs)]
        for names in [self.block.inputs, self.block.outputs, *users]:
            if value.name in names:
                names[:] = [name if used == value.name else used for used in names]
        value.name = name
        return value

    def const(self, data: Any, dtype: Type | None = None, name: str = "const") -> Value:
        """A constant. Floats are rounded to `dtype`; integers must fit it."""
        value = self._filled(name, data, dtype)
        return self._append("CONST_SHAPE" if value.dtype is SHAPE else "CONST", [], [value], {})[0]

    def const_shape(self, dims: Ints) -> Value:
        return self.const(np.array(dims, np.int64), SHAPE, "shape")

    def op(self, op: str, inputs: Sequence[Value], out_type: Type | None = None, **attributes: Any) -> list[Value]:
        """Any operator by its name in the specification, with the operands and attributes given there."""
        if op not in OPERATORS:
            raise InputError(f"no operator is named {op!r}")
        definition = OPERATORS[op]
        known = [field.name for field in definition.attribute_fields]
        if unknown := [name for name in attributes if name not in known]:
            raise InputError(f"{op} has no attribute {listing(unknown)}; it has {listing(known)}")
        dtype = definition.result_type(inputs, attributes) if out_type is None else dtype_named(out_type)
        outputs = [Value(self._names.fresh(op.lower()), dtype, ()) for _ in definition.output_fields]
        return self._append(op, inputs, outputs, attributes)

    # Tensor operators

    def argmax(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE", out_type: Type = I32) -> Value:
        return self.op("ARGMAX", [x], out_type, axis=axis, nan_mode=nan_mode)[0]

    def avg_pool2d(
        self, x: Value, kernel: Ints, stride: Ints = (1, 1), pad: Ints = (0, 0, 0, 0),
        input_zp: Tensor = 0, output_zp: Tensor = 0, acc_type: Type | None = None,
    ) -> Value:  # fmt: skip
        operands = [x, self._vector(input_zp, x.dtype), self._vector(output_zp, x.dtype)]
        return self._accumulating("AVG_POOL2D", operands, acc_type, kernel=kernel, stride=stride, pad=pad)

    def max_pool2d(
        self, x: Value, kernel: Ints, stride: Ints = (1, 1), pad: Ints = (0, 0, 0, 0), nan_mode: NanMode = "PROPAGATE"
    ) -> Value:
        return self.op("MAX_POOL2D", [x], kernel=kernel, stride=stride, pad=pad, nan_mode=nan_mode)[0]

    def conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        dilation: Ints = (1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve("CONV2D", *operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def conv3d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0,) * 6, stride: Ints = (1, 1, 1),
        dilation: Ints = (1, 1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve("CONV3D", *operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def depthwise_conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        dilation: Ints = (1, 1), input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None,
        local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = "DEPTHWISE_CONV2D", x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve(*operands, pad=pad, stride=stride, dilation=dilation, local_bound=local_bound)

    def transpose_conv2d(
        self, x: Value, weight: Tensor, bias: Tensor = 0, out_pad: Ints = (0, 0, 0, 0), stride: Ints = (1, 1),
        input_zp: Tensor = 0, weight_zp: Tensor = 0, acc_type: Type | None = None, local_bound: bool = False,
    ) -> Value:  # fmt: skip
        operands = "TRANSPOSE_CONV2D", x, weight, bias, input_zp, weight_zp, acc_type
        return self._convolve(*operands, out_pad=out_pad, stride=stride, local_bound=local_bound)

    def matmul(self, a: Tensor, b: Tensor, a_zp: Tensor = 0, b_zp: Tensor = 0, out_type: Type | None = None) -> Value:
        a, b = self._pair(a, b)
        return self.op("MATMUL", [a, b, self._vector(a_zp, a.dtype), self._vector(b_zp, b.dtype)], out_type)[0]

    def fft2d(self, real: Value, imag: Value, inverse: bool = False, local_bound: bool = False) -> list[Value]:
        return self.op("FFT2D", [real, imag], inverse=inverse, local_bound=local_bound)

    def rfft2d(self, real: Value, local_bound: bool = False) -> list[Value]:
        return self.op("RFFT2D", [real], local_bound=local_bound)

    # Elementwise operators. A number or array beside a tensor takes that tensor's type and rank.

    abs = _unary("ABS")
    bitwise_not = _unary("BITWISE_NOT")
    ceil = _unary("CEIL")
    clz = _unary("CLZ")
    cos = _unary("COS")
    erf = _unary("ERF")
    exp = _unary("EXP")
    floor = _unary("FLOOR")
    identity = _unary("IDENTITY")
    log = _unary("LOG")
    logical_not = _unary("LOGICAL_NOT")
    reciprocal = _unary("RECIPROCAL")
    rsqrt = _unary("RSQRT")
    sigmoid = _unary("SIGMOID")
    sin = _unary("SIN")
    tanh = _unary("TANH")

    add = _binary("ADD")
    bitwise_and = _binary("BITWISE_AND")
    bitwise_or = _binary("BITWISE_OR")
    bitwise_xor = _binary("BITWISE_XOR")
    equal = _binary("EQUAL")
    greater = _binary("GREATER")
    greater_equal = _binary("GREATER_EQUAL")
    intdiv = _binary("INTDIV")
    logical_and = _binary("LOGICAL_AND")
    logical_left_shift = _binary("LOGICAL_LEFT_SHIFT")
    logical_or = _binary("LOGICAL_OR")
    logical_right_shift = _binary("LOGICAL_RIGHT_SHIFT")
    logical_xor = _binary("LOGICAL_XOR")
    pow = _binary("POW")
    sub = _binary("SUB")

    def arithmetic_right_shift(self, a: Tensor, b: Tensor, round: bool = False) -> Value:
        return self.op("ARITHMETIC_RIGHT_SHIFT", self._pair(a, b), round=round)[0]

    def maximum(self, a: Tensor, b: Tensor, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("MAXIMUM", self._pair(a, b), nan_mode=nan_mode)[0]

    def minimum(self, a: Tensor, b: Tensor, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("MINIMUM", self._pair(a, b), nan_mode=nan_mode)[0]

    def mul(self, a: Tensor, b: Tensor, shift: Tensor = 0) -> Value:
        return self.op("MUL", [*self._pair(a, b), self._vector(shift, I8)])[0]

    def table(self, x: Value, table: Tensor) -> Value:
        return self.op("TABLE", [x, self._vector(table, x.dtype)])[0]

    def negate(self, x: Value, input_zp: Tensor = 0, output_zp: Tensor = 0) -> Value:
        return self.op("NEGATE", [x, self._vector(input_zp, x.dtype), self._vector(output_zp, x.dtype)])[0]

    def clamp(self, x: Value, min_val: float, max_val: float, nan_mode: NanMode = "PROPAGATE") -> Value:
        low, high = (self._packed(bound, x.dtype, "a bound of CLAMP") for bound in (min_val, max_val))
        return self.op("CLAMP", [x], min_val=low, max_val=high, nan_mode=nan_mode)[0]

    def select(self, condition: Value, a: Tensor, b: Tensor) -> Value:
        return self.op("SELECT", [self._tensor(condition, BOOL), *self._pair(a, b)])[0]

    def cast(self, x: Value, out_type: Type) -> Value:
        return self.op("CAST", [x], out_type)[0]

    def rescale(
        self, x: Value, out_type: Type, multiplier: Tensor, shift: Tensor, input_zp: Tensor = 0, output_zp: Tensor = 0,
        rounding_mode: Literal["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"] = "SINGLE_ROUND",
        scale32: bool | None = None, per_channel: bool | None = None,
        input_unsigned: bool = False, output_unsigned: bool = False,
    ) -> Value:  # fmt: skip
        """By default `scale32` is on unless the input is int48, and `per_channel` if there are several multipliers."""
        scale32 = x.dtype is not I48 if scale32 is None else scale32
        multiplier = self._vector(multiplier, I32 if scale32 else I16)
        operands = [x, multiplier, self._vector(shift, I8), self._vector(input_zp, x.dtype, input_unsigned)]
        operands.append(self._vector(output_zp, dtype_named(out_type), output_unsigned))
        flags = {"scale32": scale32, "input_unsigned": input_unsigned, "output_unsigned": output_unsigned}
        flags["per_channel"] = multiplier.size > 1 if per_channel is None else per_channel
        return self.op("RESCALE", operands, out_type, rounding_mode=rounding_mode, **flags)[0]

    # Reductions

    reduce_all = _reduction("REDUCE_ALL")
    reduce_any = _reduction("REDUCE_ANY")
    reduce_product = _reduction("REDUCE_PRODUCT")
    reduce_sum = _reduction("REDUCE_SUM")

    def reduce_max(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("REDUCE_MAX", [x], axis=axis, nan_mode=nan_mode)[0]

    def reduce_min(self, x: Value, axis: int, nan_mode: NanMode = "PROPAGATE") -> Value:
        return self.op("REDUCE_MIN", [x], axis=axis, nan_mode=nan_mode)[0]

    # Data movement

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("CONCAT", parts, axis=axis)[0]

    def pad(self, x: Value, padding: Ints, pad_const: Tensor = 0) -> Value:
        """`padding` is before and after for each dimension in turn."""
        return self.op("PAD", [x, self._shape(padding), self._vector(pad_const, x.dtype)])[0]

    def reshape(self, x: Value, shape: Ints) -> Value:
        known = -int(np.prod(shape))
        dims = [x.size // known if dim == -1 and known > 0 else dim for dim in shape]
        return self.op("RESHAPE", [x, self._shape(dims)])[0]

    def reverse(self, x: Value, axis: int) -> Value:
        return self.op("REVERSE", [x], axis=axis)[0]

    def slice(self, x: Value, start: Ints, size: Ints) -> Value:
        return self.op("SLICE", [x, self._shape(start), self._shape(size)])[0]

    def tile(self, x: Value, multiples: Ints) -> Value:
        return self.op("TILE", [x, self._shape(multiples)])[0]

    def transpose(self, x: Value, perms: Ints) -> Value:
        return self.op("TRANSPOSE", [x], perms=perms)[0]

    def gather(self, values: Value, indices: Tensor) -> Value:
        return self.op("GATHER", [values, self._tensor(indices, I32)])[0]

    def scatter(self, values: Value, indices: Tensor, updates: Tensor) -> Value:
        return self.op("SCATTER", [values, self._tensor(indices, I32), self._tensor(updates, values.dtype)])[0]

    def resize(
        self, x: Value, scale: Ints, offset: Ints = (0, 0), border: Ints = (0, 0),
        mode: Literal["NEAREST", "BILINEAR"] = "NEAREST",
    ) -> Value:  # fmt: skip
        out_type = {I8: I32, I16: I48}.get(x.dtype, x.dtype) if mode == "BILINEAR" else x.dtype
        return self.op("RESIZE", [x, *map(self._shape, (scale, offset, border))], out_type, mode=mode)[0]

    # Control flow, variables and CUSTOM. A body is called with stand-ins for its inputs and may use no other tensor.

    def cond_if(self, condition: Value, inputs: Sequence[Value], then_body: Body, else_body: Body) -> list[Value]:
        regions = {
            f"{side}_graph": self._region(side, inputs, body)
            for side, body in (("then", then_body), ("else", else_body))
        }
        outputs = self._like("cond_if", self._regions[regions["then_graph"]].outputs)
        return self._append("COND_IF", [condition, *inputs], outputs, regions)

    def while_loop(self, inputs: Sequence[Value], cond: Body, body: Body) -> list[Value]:
        regions = {"cond_graph": self._region("cond", inputs, cond), "body_graph": self._region("body", inputs, body)}
        return self._append("WHILE_LOOP", inputs, self._like("while_loop", inputs), regions)

    def variable(self, name: str, shape: Ints, dtype: Type, initial_value: Any = None) -> Value:
        value = Value(self._names.fresh(name), dtype_named(dtype), tuple(shape))
        if initial_value is not None:
            value.data = self._packed(np.broadcast_to(initial_value, value.shape), value.dtype, f"variable {name!r}")
        self._variables[value.name] = value
        self._derive(Node("VARIABLE", [], [value.name]), [], [value])
        self.graph.variables.append(value)
        return value

    def variable_read(self, variable: Value) -> Value:
        return self._append("VARIABLE_READ", [], self._like("variable_read", [variable]), {"name": variable.name})[0]

    def variable_write(self, variable: Value, x: Value) -> None:
        self._append("VARIABLE_WRITE", [x], [], {"name": variable.name})

    def custom(
        self, domain_name: str, operator_name: str, inputs: Sequence[Value], outputs: Sequence[tuple[Ints, Type]],
        implementation_attrs: bytes = b"",
    ) -> list[Value]:  # fmt: skip
        """`outputs` gives the shape and type of each result."""
        results = [Value(self._names.fresh("custom"), dtype_named(dtype), tuple(shape)) for shape, dtype in outputs]
        names = {"operator_name": operator_name, "domain_name": domain_name}
        return self._append("CUSTOM", inputs, results, names | {"implementation_attrs": implementation_attrs})

    def _declare(self, value: Value) -> Value:
        self.block.values.append(value)
        self._scope.add(value)
        return value

    def _derive(self, node: Node, inputs: Sequence[Value], outputs: list[Value]) -> list[Shape]:
        try:
            shapes = OPERATORS[node.op](node, list(inputs), outputs).derive(self._check)
            for shape in shapes if outputs and outputs[0].dtype is not SHAPE else ():
                self._check.error_if(
                    min(shape, default=1) < 1, "graph.dimension-range", "gives the empty shape {}", list(shape)
                )
        except Abandon:
            shapes = []
        findings, self._check.findings = self._check.findings, []
        raise_for(findings)
        return shapes

    def _append(
        self, op: str, inputs: Sequence[Value], outputs: list[Value], attributes: dict[str, Any]
    ) -> list[Value]:
        for value in inputs:
            if not isinstance(value, Value) or value not in self._scope:
                raise InputError(f"{op} was given {value!r:.80}, which is not a tensor of the block being built")
        plain = {
            key: np.asarray(v).tolist() if isinstance(v, list | tuple | np.ndarray | np.generic) else v
            for key, v in attributes.items()
        }
        node = Node(op, [value.name for value in inputs], [value.name for value in outputs], plain, self.location)
        for value, shape in zip(outputs, self._derive(node, inputs, outputs)):
            value.shape = shape
            self._declare(value)
        self.block.nodes.append(node)
        return outputs

    def _like(self, name: str, values: Sequence[Value]) -> list[Value]:
        return [Value(self._names.fresh(name), value.dtype, value.shape) for value in values]

    def _region(self, name: str, inputs: Sequence[Value], body: Body) -> str:
        outer = self.block, self._scope
        region = self._names.fresh(name)
        block = self.block = Block(region, region)
        self._scope = set()
        try:
            arguments = [self.input(f"{region}_input", value.shape, value.dtype) for value in inputs]
            results = body(*arguments)
            results = [results] if isinstance(results, Value) else list(results)
            self.build(*results)
        finally:
            self.block, self._scope = outer
        self.graph.blocks.append(block)
        self._regions[region] = Signature(arguments, results)
        return region

    def _packed(self, data: Any, dtype: DType, what: str, unsigned: bool = False) -> bytes:
        array = as_array(data, what)
        if dtype.is_float and array.dtype.kind in "fi":
            with np.errstate(all="ignore"):
                array = floats.encode(floats.round_to(array, dtype), dtype)
        return pack(to_stored(array, dtype, what, unsigned=unsigned), dtype)

    def _filled(self, name: str, data: Any, dtype: Type | None, unsigned: bool = False) -> Value:
        array = as_array(data, f"constant {name!r}")
        if dtype is None:  # Python's numbers get TOSA's usual widths
            dtype = array.dtype.name if hasattr(data, "dtype") else {"f": FP32, "b": BOOL}.get(array.dtype.kind, I32)
        dtype = dtype_named(dtype)
        return Value(
            self._names.fresh(name), dtype, array.shape, self._packed(array, dtype, f"constant {name!r}", unsigned)
        )

    def _tensor(self, data: Tensor, dtype: DType) -> Value:
        return data if isinstance(data, Value) else self.const(data, dtype)

    def _vector(self, data: Tensor, dtype: DType, unsigned: bool = False) -> Value:
        if isinstance(data, Value):
            return data
        return self._append("CONST", [], [self._filled("const", np.atleast_1d(data), dtype, unsigned)], {})[0]

    def _shape(self, dims: Ints | Value) -> Value:
        return dims if isinstance(dims, Value) else self.const_shape(dims)

    def _pair(self, a: Tensor, b: Tensor) -> list[Value]:
        like = a if isinstance(a, Value) else b
        if not isinstance(like, Value):
            raise InputError("one of the operands must be a tensor of the graph; use const")
        rank = len(like.shape)
        return [x if isinstance(x, Value) else self.const(np.array(x, ndmin=rank), like.dtype) for x in (a, b)]

    def _accumulating(self, op: str, operands: list[Value], acc_type: Type | None, **attributes: Any) -> Value:
        acc = OPERATORS[op].result_type(operands, {}, "Acc") if acc_type is None else dtype_named(acc_type)
        return self.op(op, operands, acc_type=acc, **attributes)[0]

    def _convolve(
        self, op: str, x: Value, weight: Tensor, bias: Tensor, input_zp: Tensor, weight_zp: Tensor,
        acc_type: Type | None, **attributes: Any,
    ) -> Value:  # fmt: skip
        weight = self._tensor(weight, I8 if x.dtype.is_int else x.dtype)
        wanted = {} if acc_type is None else {"acc_type": dtype_named(acc_type)}
        bias = self._vector(bias, OPERATORS[op].result_type([x, weight], wanted))
        operands = [x, weight, bias, self._vector(input_zp, x.dtype), self._vector(weight_zp, weight.dtype)]
        return self._accumulating(op, operands, acc_type, **attributes)
