"""The base of all operators: it turns a class's declarations into checks, and runs its body."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from tosakit.errors import Finding, Status, raise_for
from tosakit.graph import Node, Unranked, Value
from tosakit.numerics.arithmetic import Arithmetic, Values, Violation
from tosakit.numerics.dtypes import FP32, I64, SHAPE, TYPES_OF_1_0, DType, Shape
from tosakit.ops import fields
from tosakit.ops.accuracy import Accuracy
from tosakit.ops.checking import Abandon, Check, finding_at
from tosakit.ops.fields import Attribute, Field, Operand, OperandRule
from tosakit.ops.rows import MX_ONLY, Row
from tosakit.target import V1_0

OPERATORS: dict[str, type["Operator"]] = {}

_CONSTANTS = Arithmetic()
_ZERO = np.int64(0)
_DTYPE, _NAME = attrgetter("dtype"), attrgetter("name")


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
    repeatable: ClassVar[bool] = True  # `infer` sees only attributes, types, shapes and shape operands

    input_fields: ClassVar[list[Operand[Any]]]
    output_fields: ClassVar[list[Operand[Any]]]
    attribute_fields: ClassVar[list[Attribute[Any]]]
    takes_shapes: ClassVar[bool]
    _rows: ClassVar[dict[tuple[DType | None, ...], list[Row]]]
    _bound_columns: ClassVar[list[str]]
    _known_rows: ClassVar[dict[tuple[object, ...], Row]]  # by version, accumulator and the types of the tensors

    row: Row
    series: tuple[int, int]  # the graph's version
    traceable = True  # otherwise `evaluate` takes only arrays, and is kept out of generated code
    doomed: Finding | None = None  # a REQUIRE that fails whenever this operator runs
    operands: list[Value]  # the inputs that `evaluate` takes: all but shapes
    operand_fields: list[Operand[Any]]
    dynamic_operands: tuple[str, ...] = ()
    _run_time_rules: tuple[tuple[int, OperandRule], ...] = ()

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
        cls.takes_shapes = any(field.type is SHAPE for field in cls.input_fields)
        operands = cls.input_fields + cls.output_fields
        cls.repeatable &= cls.pure and not cls.folded and not any(field.many for field in operands)
        bound = {field.type for field in operands}
        bound |= {"Scale"} | {"Acc" for field in found if isinstance(field, fields.AccumulatorType)}
        cls._bound_columns = [column for column in cls.columns.split() if column in bound]
        cls._rows, cls._known_rows = {}, {}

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
    def work(self) -> int:
        """Roughly how many steps NumPy takes to run it."""
        elements = sum(value.size for value in self.outputs)
        window = getattr(self, "window", None)  # a pool's kernel may be huge although its tensors are tiny
        return elements + self.macs + (window.taps * (elements + 1000) if window else 0)

    @property
    def extensions(self) -> frozenset[str]:
        return self.row.extensions | {"EXT-DYNAMIC"} if self.dynamic_operands else self.row.extensions

    def column(self, name: str) -> DType:
        return self.row.types[self.columns.split().index(name)]

    def arguments(self, arith: Arithmetic, stored: Sequence[Values]) -> list[Values]:
        """What `evaluate` takes, from the stored operands. Applies the rules that `check` could not."""
        arguments = list(stored)
        for index, field in enumerate(self.operand_fields if not self.moves_data else ()):
            if not field.stored:
                array, value = stored[index], self.operands[index]
                if not field.constant or value.shape != (1,):
                    arguments[index] = arith.read(array, value.dtype)
                elif value.dtype.is_int and type(array) is np.ndarray:
                    arguments[index] = _ZERO + array.item()  # sooner than calling np.int64
                else:
                    arguments[index] = arith.read(array.reshape(()), value.dtype)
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
        if not isinstance(results, list):
            return [results if self.moves_data else arith.write(results, self.outputs[0].dtype)]
        if self.moves_data:
            return results
        return [arith.write(result, value.dtype) for result, value in zip(results, self.outputs)]

    def declare(self, check: Check) -> list[Operand[Any]]:
        """Apply the rules that the declarations state, and return the field of each input. May raise `Abandon`."""
        check.node, self.series = self.node, check.series
        taken = self._bind(check, "input", self.input_fields, self.inputs)
        made = self._bind(check, "output", self.output_fields, self.outputs)
        values = self.inputs + self.outputs
        attributes = self._given_attributes(check) if self.attribute_fields else []
        acc = self.node.attributes.get("acc_type") if "Acc" in self._bound_columns else None
        key = self.series, acc, len(taken), *map(_DTYPE, values)
        row = self._known_rows.get(key) or self._find_row(check, list(zip(taken + made, values)))
        if row:
            self.row = row
            if len(key) < 12:  # longer lists come in too many forms to keep
                self._known_rows[key] = row
            if row.since > V1_0:
                self._suit_draft_types()
        usable = self._check_dims(check, taken)
        for field, given in zip(self.attribute_fields, attributes):
            setattr(self, field.name, held := field.checked(check, given, self.inputs))
            usable &= held is not fields.UNUSABLE
        if not (row and usable):
            raise Abandon
        return taken

    def derive(self, check: Check) -> list[Shape]:
        """Apply every rule but those on the outputs' shapes, and return what these must be. May raise `Abandon`."""
        taken = self.declare(check)
        self.operands, self.operand_fields = self.inputs, taken
        if self.takes_shapes:
            self.operands = [value for field, value in zip(taken, self.inputs) if field.type is not SHAPE]
            self.operand_fields = [field for field in taken if field.type is not SHAPE]
            for field, value in zip(taken, self.inputs):
                if field.type is SHAPE and not field.many:
                    setattr(self, field.name, self.known(check, value, field.name))
        try:
            shapes = self.infer(check)
        except Abandon:
            self._check_constant_operands(check)
            raise
        self._check_constant_operands(check)
        return shapes if isinstance(shapes, list) else [shapes]

    def repeated(self, check: Check, node: Node, inputs: list[Value], outputs: list[Value]) -> Self:
        """A use that differs from this one only in its tensors' names and values, with the rules on those applied."""
        op = object.__new__(type(self))
        op.__dict__ = state = self.__dict__.copy()
        op.node, op.inputs, op.outputs, op.operands = node, inputs, outputs, inputs
        if self.takes_shapes:
            op.operands = [value for value in inputs if value.dtype is not SHAPE]
        state.update(zip(map(_NAME, self.operand_fields + self.output_fields), op.operands + outputs))
        if self.dynamic_operands or self._run_time_rules:
            op.dynamic_operands = op._run_time_rules = ()
        op._check_constant_operands(check, passed=self.operands)
        return op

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

    def _bind(self, check: Check, side: str, declared: list[Operand[Any]], values: list[Value]) -> list[Operand[Any]]:
        """Name the values after their fields, and return the field of each."""
        many = declared[-1].many if declared else False
        single = len(declared) - many
        if len(values) != single and (len(values) < single or not many):
            names = ", ".join(field.name + "..." * field.many for field in declared)
            wanted = f"{'at least ' * many}{single} ({names})" if declared else "none"
            found = f"{len(values)} {side}{'s' * (len(values) != 1)}"
            check.stop_if(True, f"{side}-count", "has {}; expected {}", found, wanted)
        for field, value in zip(declared, values):
            setattr(self, field.name, value)
        if not many:
            return declared
        setattr(self, declared[-1].name, values[single:])
        check.limit(len(values) - single, "max_tensor_list_size", "the length of {}", declared[-1].name)
        return declared[:single] + declared[single:] * (len(values) - single)

    def _find_row(self, check: Check, pairs: list[tuple[Operand[Any], Value]]) -> Row | None:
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
                return row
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
        return None

    def _check_dims(self, check: Check, taken: list[Operand[Any]]) -> bool:
        before = len(check.findings)
        sizes: dict[str, int] = {}
        for field, value in zip(taken, self.inputs):
            shape, dims = value.shape, field.dims
            if shape == field.fixed_shape:
                continue
            if len(shape) < field.min_rank or (dims and len(shape) != len(dims)):
                wanted = f"{len(dims)} [{','.join(dims)}]" if dims else f"at least {field.min_rank}"
                message = "{} has shape {}; expected rank {}"
                check.error_if(not isinstance(shape, Unranked), "rank", message, field.name, list(shape), wanted)
                continue
            for dim, size in zip(dims, shape):
                expected = int(dim) if field.fixed_shape else sizes.setdefault(dim, size)
                if size != expected and -1 not in (size, expected):
                    fitting = (each for each, other in zip(taken, self.inputs) if len(other.shape) == len(each.dims))
                    source = next(each.name for each in fitting if dim in each.dims)
                    wanted = f"[{expected}]" if field.fixed_shape else f"{dim} = {expected}, as in {source}"
                    check.error_if(True, "dimension", "{} has shape {}; expected {}", field.name, list(shape), wanted)
        return len(check.findings) == before

    def _given_attributes(self, check: Check) -> list[Any]:
        """Those of files are always of the right kind; a graph made in Python may have others."""
        before, given = len(check.findings), []
        for field in self.attribute_fields:
            given.append(value := self.node.attributes.get(field.name, field.default))
            if not field.accepts(value):
                message = "{} is {!r:.60}; expected {}"
                check.error_if(True, "attribute-type", message, field.name, value, field.described)
        if len(check.findings) > before:
            raise Abandon
        return given

    def _check_constant_operands(self, check: Check, passed: Sequence[Value] = ()) -> None:
        """`passed` are the operands of a like operator that broke no rule. Small, equal constants share an array."""
        for index, field in enumerate(self.operand_fields):
            if not (field.rule or field.constant):
                continue
            if (array := check.constants.get(value := self.operands[index])) is None:
                self.dynamic_operands += (field.name,) * field.constant
                self._run_time_rules += ((index, field.rule),) if field.rule else ()
                continue
            if not field.rule or (passed and array is check.constants.get(passed[index])):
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
