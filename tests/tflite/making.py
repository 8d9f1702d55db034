"""Writes models with LiteRT's own schema, so that a wrong field number in ours would show."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

QUANTIZED = ("int8", "uint8", "int16")


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def record(kind, **fields):
    made = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(made, _camel(name)), name
        setattr(made, _camel(name), value)
    return made


def type_number(dtype):
    return getattr(schema.TensorType, dtype.upper())


class Model:
    """A model with seeded data. Tensors are numbers within the current subgraph."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.model = record("Model", version=3, buffers=[record("Buffer")], operator_codes=[], subgraphs=[])
        self.inputs = []
        self.subgraph()

    def subgraph(self):
        self.graph = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)
        return len(self.model.subgraphs) - 1

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def size(self, low=1, high=6):
        return int(self.rng.integers(low, high + 1))

    def shape(self, low_rank=1, high_rank=4, high=5):
        return [self.size(1, high) for _ in range(self.size(low_rank, high_rank))]

    def quant(self, dtype, span=None):
        """A scale and zero point for real values about `span` wide; None for a type that is not quantized."""
        if dtype not in QUANTIZED:
            return None
        info = np.iinfo(dtype)
        scale = (span or 8) * 2 ** self.rng.uniform(-1.5, 1.5) / 2**info.bits
        scale = self.pick(scale, scale, scale, 2 ** np.round(np.log2(scale)), 3 * 2 ** np.round(np.log2(scale / 3)))
        return float(np.float32(scale)), 0 if dtype == "int16" else self.size(info.min, info.max)

    def random(self, dtype, shape):
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        if dtype == "complex64":
            return (self.random("float32", shape) + 1j * self.random("float32", shape)).astype(dtype)
        if dtype.startswith("float"):
            values = self.rng.standard_normal(shape) * 3
            return np.where(self.rng.random(shape) < 0.2, np.round(values * 2) / 2, values).astype(dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in QUANTIZED else (-1000, 1000)
        values = self.rng.integers(low, high, shape, endpoint=True)
        return np.where(self.rng.random(shape) < 0.1, self.rng.choice([low, high], shape), values).astype(dtype)

    def tensor(self, dtype, shape=(), quant=None, data=None, name=None, **fields):
        name = name or f"g{len(self.model.subgraphs)}/t{len(self.graph.tensors)}:0"
        tensor = record("Tensor", name=name, shape=list(shape), type=type_number(dtype), **fields)
        if quant:
            scale, zero = np.broadcast_arrays(np.ravel(quant[0]), quant[1])
            axis = quant[2] if len(quant) > 2 else 0
            tensor.quantization = record(
                "QuantizationParameters", scale=scale.tolist(), zero_point=zero.tolist(), quantized_dimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(record("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def const(self, data, dtype="int32", quant=None):
        data = np.asarray(data, dtype)
        return self.tensor(dtype, data.shape, quant, data)

    def input(self, dtype, shape, quant=None, data=None, **fields):
        if len(self.model.subgraphs) == 1:
            self.inputs.append(np.asarray(self.random(dtype, shape) if data is None else data, dtype).reshape(shape))
        self.graph.inputs.append(self.tensor(dtype, shape, quant, **fields))
        return self.graph.inputs[-1]

    def operand(self, data, dtype, quant=None):
        """A constant or an input, by chance."""
        return self.const(data, dtype, quant) if self.flag() else self.input(dtype, np.shape(data), quant, data)

    def op(self, name, inputs, outputs, options=None, intermediates=None, **fields):
        number = getattr(schema.BuiltinOperator, name)
        code = record("OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127))
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.customCode = fields.pop("custom_code", None)
        self.model.operatorCodes.append(code)
        operator = record("Operator", opcode_index=len(self.model.operatorCodes) - 1, intermediates=intermediates)
        operator.inputs, operator.outputs = list(inputs), outputs if isinstance(outputs, list) else [outputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options + "Options")
            operator.builtinOptions = record(options + "Options", **fields)
        self.graph.operators.append(operator)
        return outputs

    def output(self, dtype, quant=None, shape=(), **fields):
        self.graph.outputs.append(self.tensor(dtype, shape, quant, **fields))
        return self.graph.outputs[-1]

    def data(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def has_type(self, dtype):
        return any(tensor.type == type_number(dtype) for tensor in self.graph.tensors)

    def tosa_inputs(self):
        """The inputs as the converted graph declares them."""
        parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in self.inputs]
        return [x.astype(np.int32) if x.dtype == np.int64 else x for x in parts]
