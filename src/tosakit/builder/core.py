"""A graph's edges, constants and blocks, and the checking of each operator as it is added."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tosakit.dynamic import with_family
from tosakit.errors import InputError, listing, raise_for
from tosakit.graph import Block, Graph, Names, Node, Value, fits
from tosakit.numerics import floats
from tosakit.numerics.conversion import as_array, to_stored
from tosakit.numerics.dtypes import BLOCK, BOOL, FP8UE8M0, FP32, I32, SHAPE, DType, Shape, dtype_named
from tosakit.numerics.packing import pack
from tosakit.ops import OPERATORS
from tosakit.ops.block_scaled import OptionallyScaled
from tosakit.ops.checking import Abandon, Check, Signature
from tosakit.target import LEVEL_NONE, V1_0, Version

Type = DType | str | type
Tensor = Value | Any  # anything but a Value becomes a constant
Ints = Sequence[int]
Dims = Ints | Value  # a shape: its sizes, or the result of a shape operator
NanMode = Literal["PROPAGATE", "IGNORE"]
Body = Callable[..., Value | Sequence[Value]]


class Core:
    """Builds one graph out of operators given by name."""

    def __init__(self, version: Version | tuple[int, ...] = (1, 0, 0)) -> None:
        self.block = Block("main", "main")
        self.graph = Graph(Version(*version), [self.block])
        self.location = ""  # recorded on the operators that follow
        self._names = Names()
        self._dynamic: dict[Value, Shape] = {}  # the inputs that have an example's shape for now
        self._scope: set[Value] = set()
        self._regions: dict[str, Signature] = {}
        self._variables: dict[str, Value] = {}
        self._check = Check(self.graph.version, LEVEL_NONE, self._regions, self._variables)

    # The graph's edges

    def input(self, name: str, shape: Ints, dtype: Type, example: Ints | None = None) -> Value:
        """From TOSA 1.1, -1 is a dynamic dimension. Operators are checked on `example`, by default with 1 for each."""
        value = self._declare(Value(self._names.fresh(name), dtype_named(dtype), tuple(map(int, shape))))
        if -1 in value.shape and self.graph.version.series > V1_0:
            self._dynamic[value] = value.shape
            value.shape = tuple(map(abs if example is None else int, value.shape if example is None else example))
            if not fits(value.shape, self._dynamic[value]):
                raise InputError(f"the example {list(value.shape)} does not fit the shape {list(shape)} of {name!r}")
        self.block.inputs.append(value.name)
        return value

    def output(self, value: Value, name: str | None = None) -> Value:
        self.block.outputs.append((value if name is None else self.rename(value, name)).name)
        return value

    def build(self, *outputs: Value) -> Graph:
        """The graph, with `outputs` added to those already marked."""
        for value in outputs:
            self.output(value)
        if not self._dynamic or self.block is not self.graph.main:
            return self.graph
        return with_family(replace(self.graph, blocks=list(map(self._opened, self.graph.blocks))))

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
        """A constant. Floats are rounded to `dtype`, with any scales chosen as by CAST; integers must fit it."""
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
        if not definition.output_fields:
            return self._append(op, inputs, [], attributes)
        dtype = definition.result_type(inputs, attributes) if out_type is None else dtype_named(out_type)
        dtypes = [FP8UE8M0 if field.type == "Scale" else dtype for field in definition.output_fields]
        if issubclass(definition, OptionallyScaled) and attributes.get("block_size") == BLOCK:
            dtypes.append(FP8UE8M0)
        outputs = [Value(self._names.fresh(op.lower()), each, ()) for each in dtypes]
        return self._append(op, inputs, outputs, attributes)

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

    def _opened(self, block: Block) -> Block:
        """With the dynamic inputs' own shapes, and only the ranks of the tensors that follow from them."""
        fixed = {name for node in block.nodes if node.op in ("CONST", "CUSTOM") for name in node.outputs}
        fixed.update(block.inputs if block is self.graph.main else ())
        values = [
            replace(value, shape=self._dynamic.get(value, value.shape))
            if value.name in fixed or value.dtype is SHAPE
            else replace(value, shape=(-1,) * len(value.shape))
            for value in block.values
        ]
        return replace(block, values=values)

    def _derive(self, node: Node, inputs: Sequence[Value], outputs: list[Value]) -> list[Shape]:
        self._check.node = node
        try:
            if not all(self._check.whole_blocks(v.name, v.dtype, v.shape) for v in inputs if v.dtype.element):
                raise Abandon
            shapes = OPERATORS[node.op](node, list(inputs), outputs).derive(self._check)
            for value, shape in zip(outputs, shapes) if outputs and outputs[0].dtype is not SHAPE else ():
                if value.dtype.element:
                    self._check.whole_blocks(value.name, value.dtype, shape)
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
        if dtype.element:
            array = data if isinstance(data, tuple) else as_array(data, what)
            if isinstance(array, np.ndarray) and array.dtype.kind in "fi":
                if not array.ndim or array.shape[-1] % BLOCK:
                    raise InputError(f"{what} has shape {list(array.shape)}; its rows must be whole blocks of {BLOCK}")
                with np.errstate(all="ignore"):
                    array = floats.encode(floats.round_to(array, dtype), dtype)
            return pack(to_stored(array, dtype, what), dtype)
        array = as_array(data, what)
        if dtype.is_float and array.dtype.kind in "fi":
            with np.errstate(all="ignore"):
                array = floats.encode(floats.round_to(array, dtype), dtype)
        return pack(to_stored(array, dtype, what, unsigned=unsigned), dtype)

    def _filled(self, name: str, data: Any, dtype: Type | None, unsigned: bool = False) -> Value:
        if dtype is not None and (scaled := dtype_named(dtype)).element:
            shape = np.shape(data[0] if isinstance(data, tuple) else data)
            return Value(self._names.fresh(name), scaled, shape, self._packed(data, scaled, f"constant {name!r}"))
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

    def _zero_point(self, data: Tensor, tensor: Value) -> Value:
        return self._vector(data, FP32 if tensor.dtype.element else tensor.dtype)

    def _shape(self, dims: Dims) -> Value:
        return dims if isinstance(dims, Value) else self.const_shape(dims)

    def _pair(self, a: Tensor, b: Tensor) -> list[Value]:
        like = a if isinstance(a, Value) else b
        if not isinstance(like, Value):
            raise InputError("one of the operands must be a tensor of the graph; use const")
        rank = len(like.shape)
        return [x if isinstance(x, Value) else self.const(np.array(x, ndmin=rank), like.dtype) for x in (a, b)]
