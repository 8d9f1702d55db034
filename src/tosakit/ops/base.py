"""The base of all operators: it turns a class's declarations into checks, and runs its body."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tosakit.errors import Finding, Status, raise_for
from tosakit.graph import Node, Unranked, Value
from tosakit.numerics.arithmetic import Arithmetic, Values, Violation
from tosakit.numerics.dtypes import FP32, I64, SHAPE, TYPES_OF_1_0, DType, Shape
from tosakit.numerics.packing import unpack
from tosakit.ops import fields
from tosakit.ops.accuracy import Accuracy
from tosakit.ops.checking import Abandon, Check, finding_at
from tosakit.ops.fields import Attribute, Field, Operand, OperandRule
from tosakit.ops.rows import MX_ONLY, Row
from tosakit.target import V1_0

OPERATORS: dict[str, type["Operator"]] = {}

_CONSTANTS = Arithmetic()


class _OperandViolation(Violation):
    """A violation by one operand alone, which its message names."""


class Operator:
    """A subclass states an operator once; an instance is one checked use of it.

    A subclass declares its fields and type table, and defines `infer` and `evaluate`.
    """

    name: ClassVar[str]
    since: ClassVar[tuple[int, int]] = V1_0
    columns: ClassVar[str] = "T"
    types: ClassVar[Sequence[Row]]
    float_accuracy: ClassVar[Accuracy] = Accuracy()

    elementwise: ClassVar[bool] = False  # each output element depends on the inputs at the same index alone
    moves_data: ClassVar[bool] = False  # `evaluate` takes and returns stored arrays
    is_view: ClassVar[bool] = False  # `evaluate` returns a NumPy view of its input
    pure: ClassVar[bool] = True  # otherwise `evaluate` is given a `Machine`, and keeps its place in the order
    folded: ClassVar[bool] = False  # `infer` works out the result, so it never runs

    input_fields: ClassVar[list[Operand[Any]]]
    output_fields: ClassVar[list[Operand[Any]]]
    attribute_fields: ClassVar[list[Attribute[Any]]]
    _rows: ClassVar[dict[tuple[DType | None, ...], list[Row]]]
    _bound_columns: ClassVar[list[str]]

    row: Row
    series: tuple[int, int]  # the graph's version
    traceable = True  # otherwise `evaluate` takes only arrays, and is kept out of generated code
    doomed: Finding | None = None  # a REQUIRE that fails whenever this operator runs

    def __init_subclass__(cls, name: str = "") -> None:
        if not name:
            return
        cls.name = name
        OPERATORS[name] = cls
        declared: dict[str, object] = {}
        for key, field in (item for base in reversed(cls.__mro__) for item in vars(base).items()):
            if isinstance(field, Operand) and isinstance(declared.get(key), Attribute):
                del declared[key]  # an attribute that becomes an operand goes after the others
            declared[key] = field
        found = [field for field in declared.values() if isinstance(field, Field)]
        cls.output_fields = [field for field in found if isinstance(field, fields.Output | fields.Outputs)]
        cls.input_fields = [field for field in found if isinstance(field, Operand) and field not in cls.output_fields]
        cls.attribute_fields = [field for field in found if isinstance(field, Attribute)]
        bound = {field.type for field in cls.input_fields + cls.output_fields}
        bound |= {"Scale"} | {"Acc" for field in found if isinstance(field, fields.AccumulatorType)}
        cls._bound_columns = [column for column in cls.columns.split() if column in bound]
        cls._rows = {}

    @classmethod
    def _index_rows(cls) -> dict[tuple[DType | None, ...], list[Row]]:
        """On first use, as some tables are long."""
        places = [cls.columns.split().index(column) for column in cls._bound_columns]
        rows: dict[tuple[DType | None, ...], list[Row]] = {}
        for row in cls.types:
            types = (*row.types, None)  # where scales are optional, their column may be missing
            rows.setdefault(tuple([types[place] for place in places]), []).append(row)
        cls._rows = rows
        return rows

    def __init__(self, node: Node, inputs: list[Value], outputs: list[Value]) -> None:
        self.node = node
        self.inputs = inputs
        self.outputs = outputs
        self.operands: list[Value] = []  # the inputs that `evaluate` takes: all but shapes
        self.operand_fields: list[Operand[Any]] = []
        self.dynamic_operands: list[str] = []
        self._run_time_rules: list[tuple[int, OperandRule]] = []

    @classmethod
    def result_type(cls, inputs: Sequence[Value], attributes: dict[str, Any], column: str = "") -> DType:
        """The output's type, or a column's, in the first row that suits the inputs."""
        given = {field.type: value.dtype for field, value in reversed(list(zip(cls.input_fields, inputs)))}
        given |= {"Acc": attributes["acc_type"]} if "acc_type" in attributes else {}
        rows = (dict(zip(cls.columns.split(), row.types)) for row in cls.types)
        suited = (row for row in rows if all(given.get(name, dtype) is dtype for name, dtype in row.items()))
        found = next(suited, None) or dict(zip(cls.columns.split(), cls.types[0].types)) | given
        wanted = column or cls.output_fields[0].type
        return wanted if isinstance(wanted, DType) else found[str(wanted)]

    def infer(self, check: Check) -> Shape | list[Shape]:
        """Check the rules that the declarations do not state, and return the output's shape, or a list of shapes."""
        raise NotImplementedError

    def evaluate(self, arith: Any, /, *operands: Any, **_: Any) -> Any:
        """Compute the output, or a list of outputs."""
        raise NotImplementedError

    @property
    def accuracy(self) -> Accuracy:
        return self.float_accuracy if self.outputs and self.outputs[0].dtype.is_float else Accuracy()

    @property
    def regions(self) -> list[str]:
        """The blocks that it calls."""
        return [getattr(self, field.name) for field in self.attribute_fields if isinstance(field, fields.Region)]

    @property
    def macs(self) -> int:
        return 0

    @property
    def extensions(self) -> frozenset[str]:
        return self.row.extensions | {"EXT-DYNAMIC"} if self.dynamic_operands else self.row.extensions

    def column(self, name: str) -> DType:
        return self.row.types[self.columns.split().index(name)]

    def arguments(self, arith: Arithmetic, stored: Sequence[Values]) -> list[Values]:
        """What `evaluate` takes, from the stored operands. Applies the rules that `check` could not."""
        arguments = []
        for array, value, field in zip(stored, self.operands, self.operand_fields):
            if not self.moves_data and not field.stored:
                array = arith.read(array.reshape(()) if field.constant and value.shape == (1,) else array, value.dtype)
            arguments.append(array)
        for index, rule in self._run_time_rules:
            unread = self.moves_data or self.operand_fields[index].stored
            values = arith.read(stored[index], self.operands[index].dtype) if unread else arguments[index]
            self._apply(rule, arith, values, self.operands[index])
        return arguments

    def run(self, arith: Arithmetic, stored: Sequence[Values]) -> list[Values]:
        """The stored outputs for the stored operands."""
        if self.doomed:
            raise_for([self.doomed])
        if not self.traceable and not all(isinstance(array, np.ndarray | np.generic) for array in stored):
            from tosakit.kernels.views import Untraceable

            raise Untraceable
        try:
            results = self.evaluate(arith, *self.arguments(arith, stored))
        except Violation as violation:
            raise_for([self._finding(violation)])
        results = results if isinstance(results, list) else [results]
        if self.moves_data:
            return results
        return [arith.write(result, value.dtype) for result, value in zip(results, self.outputs)]

    def declare(self, check: Check) -> list[tuple[Operand[Any], Value]]:
        """Apply the rules that the declarations state, and pair the inputs with their fields. May raise `Abandon`."""
        check.node, self.series = self.node, check.version.series
        inputs = self._bind(check, "input", self.input_fields, self.inputs)
        outputs = self._bind(check, "output", self.output_fields, self.outputs)
        self._check_attribute_kinds(check)
        usable = self._check_types(check, inputs + outputs)
        usable &= self._check_dims(check, inputs)
        if not self._check_attributes(check) or not usable:
            raise Abandon
        return inputs

    def derive(self, check: Check) -> list[Shape]:
        """Apply every rule but those on the outputs' shapes, and return what these must be. May raise `Abandon`."""
        for field, value in self.declare(check):
            if field.type is SHAPE:
                if not field.many:
                    setattr(self, field.name, self.known(check, value, field.name))
            else:
                self.operands.append(value)
                self.operand_fields.append(field)
        try:
            shapes = self.infer(check)
        except Abandon:
            self._check_constant_operands(check)
            raise
        self._check_constant_operands(check)
        return shapes if isinstance(shapes, list) else [shapes]

    def known(self, check: Check, value: Value, name: str) -> Shape:
        """The elements of an operand that a shape depends on."""
        if value not in check.constants:
            check.error_if(True, "graph.shape-not-constant", "{} is not known before the run", name)
            raise Abandon
        return tuple(check.constants[value].tolist())

    def _suit_draft_types(self) -> None:
        """Kernels know the types of TOSA 1.0, and can move the others, except where precise mode holds pairs."""
        types = [value.dtype for value in self.inputs + self.outputs]
        if any(dtype.element for dtype in types):
            self.traceable = self.is_view = False  # type: ignore[misc]
        elif not self.moves_data:
            computed = types[: -1 if self.name in ("ARGMAX", "ARGMIN") else None]  # an index is small in any type
            self.traceable &= not any(dtype is I64 or dtype in MX_ONLY for dtype in computed)

    def _bind(
        self, check: Check, side: str, declared: list[Operand[Any]], values: list[Value]
    ) -> list[tuple[Operand[Any], Value]]:
        many = bool(declared) and declared[-1].many
        single = len(declared) - many
        if len(values) < single or (len(values) > single and not many):
            names = ", ".join(field.name + "..." * field.many for field in declared)
            wanted = f"{'at least ' * many}{single} ({names})" if declared else "none"
            found = f"{len(values)} {side}{'s' * (len(values) != 1)}"
            check.stop_if(True, f"{side}-count", "has {}; expected {}", found, wanted)
        pairs = list(zip(declared[:single], values))
        for field, value in pairs:
            setattr(self, field.name, value)
        if many:
            setattr(self, declared[-1].name, values[single:])
            check.limit(len(values) - single, "max_tensor_list_size", "the length of {}", declared[-1].name)
            pairs += [(declared[-1], value) for value in values[single:]]
        return pairs

    def _check_types(self, check: Check, pairs: list[tuple[Operand[Any], Value]]) -> bool:
        bound: dict[str, DType | None] = {}
        if "Acc" in self._bound_columns:
            bound["Acc"] = self.node.attributes.get("acc_type")
        wanted = []
        for field, value in pairs:
            expected = bound.setdefault(field.type, value.dtype) if isinstance(field.type, str) else field.type
            if value.dtype is expected:
                continue
            if expected is None:
                if value.dtype is SHAPE or (self.series == V1_0 and value.dtype not in TYPES_OF_1_0):
                    wanted.append(
                        f"{field.name} {value.name!r} to be a tensor of TOSA {self.series[0]}.{self.series[1]}"
                    )
                continue
            expected = FP32 if expected.element and isinstance(field, fields.ZeroPoint) else expected
            if value.dtype is not expected:
                wanted.append(f"{field.name} {value.name!r} to be {expected}")
        key = tuple([bound.get(column) for column in self._bound_columns])
        rows = (self._rows or self._index_rows()).get(key, []) if not wanted else []
        for row in rows:
            if row.since <= self.series:
                self.row = row
                if row.since > V1_0:
                    self._suit_draft_types()
                return True
        found = [f"{field.name} {value.dtype}" for field, value in pairs[:12]]
        found += [f"acc_type {bound.get('Acc') or 'unset'}"] * ("Acc" in bound)
        if rows:
            advice = "they need TOSA {}.{}, and the graph is stamped {}".format(*rows[0].since, check.version)
        elif wanted:
            advice = "expected " + ", ".join(wanted[:12])
        else:
            legal = [row for row, since in self._rows.items() if since[-1].since <= self.series]
            near = [row for row in legal if row[0] is key[0]] or legal
            names = {field.type: field.name for field, _ in reversed(pairs)} | {"Acc": "acc_type"}
            subject = "/".join(names.get(column, column) for column in self._bound_columns)
            advice = f"expected {subject} to be " + " or ".join(
                "/".join(map(str, filter(None, row))) for row in near[:24]
            )
            advice += f" or {len(near) - 24} more" * (len(near) > 24)
        check.error_if(True, "types", "unsupported types ({}); {}", ", ".join(found), advice)
        return False

    def _check_dims(self, check: Check, pairs: list[tuple[Operand[Any], Value]]) -> bool:
        before = len(check.findings)
        sizes: dict[str, tuple[int, str]] = {}
        for field, value in pairs:
            rank = len(value.shape)
            if rank < field.min_rank or (field.dims and rank != len(field.dims)):
                if isinstance(value.shape, Unranked):
                    continue
                wanted = f"{len(field.dims)} [{','.join(field.dims)}]" if field.dims else f"at least {field.min_rank}"
                check.error_if(True, "rank", "{} has shape {}; expected rank {}", field.name, list(value.shape), wanted)
                continue
            for dim, size in zip(field.dims, value.shape):
                expected, source = (int(dim), "") if dim.isdigit() else sizes.setdefault(dim, (size, field.name))
                if size != expected and -1 not in (size, expected):
                    wanted = f"{dim} = {expected}, as in {source}" if source else f"[{expected}]"
                    check.error_if(
                        True, "dimension", "{} has shape {}; expected {}", field.name, list(value.shape), wanted
                    )
        return len(check.findings) == before

    def _check_attribute_kinds(self, check: Check) -> None:
        """Files always pass this; a graph made in Python may not."""
        usable = True
        for field in self.attribute_fields:
            if not field.accepts(value := self.node.attributes.get(field.name, field.default)):
                check.error_if(
                    True, "attribute-type", "{} is {!r:.60}; expected {}", field.name, value, field.described
                )
                usable = False
        if not usable:
            raise Abandon

    def _check_attributes(self, check: Check) -> bool:
        usable = True
        for field in self.attribute_fields:
            name = field.name
            value = self.node.attributes.get(name, field.default)
            if isinstance(field, fields.Ints):
                value = tuple(map(int, value))
                wrong_length = field.length not in (None, len(value))
                too_small = field.at_least is not None and min(value, default=field.at_least) < field.at_least
                check.error_if(
                    wrong_length, f"{name}-length", "{} is {}; expected {} values", name, list(value), field.length
                )
                check.error_if(
                    too_small, f"{name}-range", "{} is {}; each must be at least {}", name, list(value), field.at_least
                )
                usable &= not (wrong_length or too_small)
                if field.level and value:
                    check.limit(max(value), field.level, "the largest of {} {}", name, list(value))
            elif isinstance(field, fields.Choice):
                # Writers leave nan_mode unset where it has no effect, and the specification gives it a default.
                value = field.default if value == "UNKNOWN" else value
                if value not in field.choices:
                    check.error_if(
                        True, f"{name}-value", "{} is {}; expected {}", name, value, " or ".join(field.choices)
                    )
                    usable = False
            elif isinstance(field, fields.BlockSize) and value not in field.choices:
                expected = " or ".join(map(str, field.choices))
                check.error_if(True, f"{name}-value", "{} is {}; expected {}", name, value, expected)
                usable = False
            elif isinstance(field, fields.Element):
                dtype = self.inputs[0].dtype.element or self.inputs[0].dtype
                check.stop_if(len(value) < dtype.byte_size(1), f"{name}-length", "{} holds no {} value", name, dtype)
                value = unpack(value, dtype, ())
            setattr(self, name, value)
        return usable

    def _check_constant_operands(self, check: Check) -> None:
        for index, (field, value) in enumerate(zip(self.operand_fields, self.operands)):
            array = check.constants.get(value)
            if array is None and field.constant:
                self.dynamic_operands.append(field.name)
            if not field.rule:
                continue
            if array is None:
                self._run_time_rules.append((index, field.rule))
                continue
            try:
                single = array.size == 1
                if single and value.dtype.is_int:
                    values = array.item()
                else:
                    values = _CONSTANTS.read(array.reshape(()) if single else array, value.dtype)
                self._apply(field.rule, _CONSTANTS, values, value)
            except Violation as violation:
                self.doomed = self._finding(violation)
                if check.always_runs or violation.status is Status.ERROR:
                    check.findings.append(self.doomed)

    def _apply(self, rule: OperandRule, arith: Arithmetic, values: Values, operand: Value) -> None:
        try:
            rule(self, arith, values)
        except Violation as found:
            message = f"{found.message}, reading {operand.name!r}"
            raise _OperandViolation(found.rule, message, found.hint, found.status) from None

    def _finding(self, violation: Violation) -> Finding:
        message = violation.message
        if self.operands and not isinstance(violation, _OperandViolation):
            named = [repr(value.name) for value, field in zip(self.operands, self.operand_fields) if not field.constant]
            message += f", reading {' and '.join(named)}"
        return finding_at(self.node, violation.status, violation.rule, message, violation.hint)
