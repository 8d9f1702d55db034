"""MLIR text as its producers spell it, and as it goes wrong."""

import re

import numpy as np
import pytest
from cases import random_case, seeded
from support import assert_same_bits

import tosakit
from tosakit.formats import mlir
from tosakit.graph import Node
from tosakit.ops import OPERATORS


def function(arguments, results, *lines):
    """The last line is the list of values to return."""
    body = "\n".join(lines[:-1])
    return f"func.func @main({arguments}) -> ({results}) {{\n{body}\nreturn {lines[-1]} : {results}\n}}\n"


def parsed(text):
    return mlir.parse(text.encode())


def run(text, *inputs):
    return [array.tolist() for array in tosakit.run(parsed(text), inputs).values()]


def written(graph):
    return b"".join(mlir.write(graph))


def constant(literal, kind, result=None, resource=""):
    result = result or kind
    text = function("", result, f'%0 = "tosa.const"() <{{values = {literal} : {kind}}}> : () -> {result}', "%0")
    return text + f'{{-# dialect_resources: {{ builtin: {{ w.0: "0x04000000{resource}" }} }} #-}}' * bool(resource)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (constant("dense<-3>", "tensor<2x2xi8>"), [[-3, -3], [-3, -3]]),
        (constant("dense<-3>", "tensor<3xi4>"), [-3, -3, -3]),
        (constant("dense<[[255, -128], [0x7F, 0]]>", "tensor<2x2xi8>"), [[-1, -128], [127, 0]]),
        (constant("dense<[200, 1]>", "tensor<2xui8>"), [200, 1]),
        (constant("dense<[ 1, // one\n 2 ]>", "tensor<2xsi16>"), [1, 2]),
        (constant("dense<[-9223372036854775808, 1]>", "tensor<2xi64>"), [-(2**63), 1]),
        (constant("dense<[true, false]>", "tensor<2xi1>"), [True, False]),
        (constant("dense<[1.5, 0xFF800000, -2.5e-1, 3.]>", "tensor<4xf32>"), [1.5, -np.inf, -0.25, 3]),
        (constant("dense<[1.00391e+00, 0x7F80]>", "tensor<2xbf16>"), [1.0078125, np.inf]),
        (constant('dense<"0x0100FEFF">', "tensor<2xi16>"), [1, -2]),
        (constant('dense<"0x0100">', "tensor<3xi16>"), [1, 1, 1]),
        (constant('dense<"0x0F0207">', "tensor<3xi4>"), [-1, 2, 7]),
        (constant('dense<"0xFFFFFFFFFFFF020000000000">', "tensor<2xi48>"), [-1, 2]),
        (constant('dense<"0x010001">', "tensor<3xi1>"), [True, False, True]),
        (constant('dense<"0x0501">', "tensor<9xi1>"), [True, False, True, *[False] * 5, True]),
        (constant("dense_resource<w.0>", "tensor<2xf32>", resource="0000803F000000C0"), [1, -2]),
        (constant("dense<[-7, 7]>", "tensor<2xi8>", "tensor<2x!quant.uniform<i4<-7:7>:f32:0, {0.5,1.0:3}>>"), [-7, 7]),
        (constant("dense<[-7, 7]>", "tensor<2xi32>", "tensor<?xi48>"), [-7, 7]),
        (constant("dense<-1>", "tensor<1xi8>", "tensor<1x!quant.uniform<u8:f32, 7.8e-03:128>>"), [255]),
    ],
    ids=lambda value: re.search(r"values = (.*?)}>", value, re.DOTALL)[1] if isinstance(value, str) else "",
)
def test_constants(text, expected):
    assert run(text) == [expected]


POOL = "(tensor<1x2x2x1xf32>) -> tensor<1x1x1x1xf32>"


@pytest.mark.parametrize(
    "line",
    [
        "tosa.max_pool2d %x kernel([2, 2]) stride([1, 1]) pad([0, 0, 0, 0]) nan_mode<IGNORE>",
        "tosa.max_pool2d %x {kernel = array<i64: 2, 2>, nan_mode = IGNORE, PAD, stride = array<i64: 1, 1>}",
        'tosa.max_pool2d %x {kernel = array<i64: 2, 2>, nan_mode = "IGNORE", PAD, stride = [1, 1], a.b = #c.d<[1]>}',
        '"tosa.max_pool2d"(%x) <{kernel = [2, 2], nan_mode = #tosa.nan_mode<IGNORE>, PAD, stride = [1 : i64, 1]}>',
        '"tosa.max_pool2d"(%x) {kernel = [2, 2], nan_mode = #tosa<nan_mode IGNORE>, PAD, stride = [1, 1], note}',
    ],
)
def test_spellings_of_attributes(line):
    line = line.replace("PAD", "pad = array<i64: 0, 0, 0, 0>")
    text = function("%x: tensor<1x2x2x1xf32>", "tensor<1x1x1x1xf32>", f"%0 = {line} : {POOL}", "%0")
    assert run(text, np.float32([1, np.nan, 3, 2]).reshape(1, 2, 2, 1)) == [[[[[3]]]]]


OLD = """
!q = !quant.uniform<i8:f32, 0.5:-1>
module attributes {torch.debug_module_name = "Net", tf.versions = {bad_consumers = [], producer = 1 : i32}} {
  func @forward(%arg0: tensor<1x2x!quant.uniform<u8:f32, 0.5:127>> {iree.identifier = "x"}) -> tensor<3x2xi32> {
    %w = "tosa.const"() {value = dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2x!q>
    %b = arith.constant dense<[10, 20]> : tensor<2xi32>
    %k = "tosa.const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
    %perms = "tosa.const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
    %padding = "tosa.const"() {value = dense<[[0, 1], [0, 0]]> : tensor<2x2xi64>} : () -> tensor<2x2xi64>
    %0 = "tosa.rescale"(%arg0) {double_round = false, input_zp = 127 : i32, multiplier = [1073741824 : i32],
      output_zp = -1 : i32, per_channel = false, scale32 = true, shift = array<i8: 30>}
      : (tensor<1x2x!quant.uniform<u8:f32, 0.5:127>>) -> tensor<1x2x!q>
    %1 = tosa.clamp %0 {max_fp = 0.0 : f32, max_int = 2147483647 : i64, min_fp = 0.0 : f32, min_int = -1 : i64}
      : (tensor<1x2x!q>) -> tensor<1x2x!q>
    %2 = tosa.fully_connected %1, %w, %b {quantization_info = #tosa.conv_quant<input_zp = -1, weight_zp = 1>}
      : (tensor<1x2x!q>, tensor<2x2x!q>, tensor<2xi32>) -> tensor<1x2xi32>
    %3 = "tosa.transpose"(%2, %perms) : (tensor<1x2xi32>, tensor<2xi32>) -> tensor<2x1xi32>
    %4 = "tosa.pad"(%3, %padding, %k) : (tensor<2x1xi32>, tensor<2x2xi64>, tensor<i32>) -> tensor<3x1xi32>
    %5 = tosa.tile %4 {multiples = array<i64: 1, 2>} : (tensor<3x1xi32>) -> tensor<3x2xi32>
    %6 = tosa.mul %5, %b {shift = 1 : i8} : (tensor<3x2xi32>, tensor<2xi32>) -> tensor<3x2xi32>
    %7 = "tosa.div"(%6, %k) : (tensor<3x2xi32>, tensor<i32>) -> tensor<3x2xi32>
    %8 = tosa.reshape %7 {new_shape = array<i64: -1, 2>} : (tensor<3x2xi32>) -> tensor<3x2xi32>
    return %8 : tensor<3x2xi32>
  }
}
"""


def test_mlir_from_before_tosa_1():
    dense = np.array([[0, 1], [2, 3]]) @ [0, 200 - 127] + [10, 20]
    expected = np.outer([*dense, 3], [10, 20]) // 2 // 3
    assert run(OLD, np.uint8([[100, 200]])) == [expected.tolist()]


@pytest.mark.parametrize(
    ("line", "result", "expected"),
    [
        ('"tosa.negate"(%x) {quantization_info = #tosa.unary_quant<input_zp = 3, output_zp = -1>}', "1x1x1xi8", [-8]),
        ('"tosa.negate"(%x) {input1_zp = 3 : i32, output_zp = -1 : i32}', "1x1x1xi8", [-8]),
        ('"tosa.matmul"(%x, %x) {quantization_info = #tosa.matmul_quant<a_zp = 3, b_zp = -1>}', "1x1x1xi32", [77]),
        ('"tosa.matmul"(%x, %x) {quantization_info = {a_zp = 3 : i32, b_zp = -1 : i32}}', "1x1x1xi32", [77]),
        ('"tosa.pad"(%x, %p) {quantization_info = #tosa.pad_quant<input_zp = 3>}', "1x1x2xi8", [10, 3]),
        ('"tosa.pad"(%x, %p)', "1x1x2xi8", [10, 0]),
        ('"tosa.cast"(%x)', "1x1x1xi8", [10]),
    ],
)
def test_old_forms_of_one_operator(line, result, expected):
    kinds = {"%x": "tensor<1x1x1xi8>", "%p": "tensor<3x2xi32>"}
    padding = f"%p = arith.constant dense<[[0, 0], [0, 0], [0, 1]]> : {kinds['%p']}"
    line = f"%0 = {line} : ({', '.join(map(kinds.get, re.findall('%.', line)))}) -> tensor<{result}>"
    assert run(function(f"%x: {kinds['%x']}", f"tensor<{result}>", padding, line, "%0"), np.int8([[[10]]])) == [
        [[expected]]
    ]


def test_a_stamped_file_is_not_mended():
    add = "%0 = tosa.add %x, %y : (tensor<2xi32>, tensor<i32>) -> tensor<2xi32>"
    text = function("%x: tensor<2xi32>, %y: tensor<i32>", "tensor<2xi32>", add, "%0")
    assert run(text, np.int32([1, 2]), np.int32(5)) == [[6, 7]]
    graph = parsed(f'module attributes {{tosa.fbs_version = "1.0.0"}} {{ {text} }}')
    assert [finding.rule for finding in tosakit.check(graph).findings] == ["ADD.broadcast-rank"]


@pytest.mark.parametrize(
    ("attributes", "version"),
    [
        ("", "1.1.0-draft"),
        ('tosa.fbs_version = "1.0.1"', "1.0.1"),
        ('tosa.fbs_version = "1.1.0d"', "1.1.0-draft"),
        ('tosa.fbs_version = "0.80.0"', "1.0.0"),
        ('tosa.target_env = #tosa.target_env<specification_version = "1.0", level = "8k", profiles = []>', "1.0.0"),
        ('tosa.target_env = #tosa.target_env<specification_version = "1.1.draft">', "1.1.0-draft"),
    ],
)
def test_version(attributes, version):
    assert str(parsed(f"module @m attributes {{{attributes}}} {{ func.func @f() {{ return }} }}").version) == version


INT = "tensor<i32>"
BINARY = f": ({INT}, {INT}) -> {INT}"
BRANCHES = f"{{ %1 = tosa.add %x, %two {BINARY}\n tosa.yield %1 : {INT} }} else {{ tosa.yield %y : {INT} }}"
TWO = f"%two = tosa.const values(dense<2> : {INT}) : () -> {INT}"


@pytest.mark.parametrize("header", [f"%c -> ({INT})", f"%c : tensor<i1> -> {INT}"])
def test_branches_use_outer_values(header):
    text = function(f"%c: tensor<i1>, %x: {INT}, %y: {INT}", INT, TWO, f"%0 = tosa.cond_if {header} {BRANCHES}", "%0")
    assert [run(text, np.bool_(c), np.int32(5), np.int32(-1)) for c in (True, False)] == [[7], [-1]]


LOOP = function(
    f"%x: {INT}, %y: {INT}, %limit: {INT}",
    INT,
    TWO,
    f"""%0 = tosa.while_loop (%a = %x) : ({INT}) -> {INT} {{
      %1 = tosa.greater %limit, %a : ({INT}, {INT}) -> tensor<i1>
      tosa.yield %1 : tensor<i1>
    }} do {{
    ^bb0(%a: {INT}):
      %c = tosa.greater %a, %two : ({INT}, {INT}) -> tensor<i1>
      %2 = tosa.cond_if %c -> ({INT}) {BRANCHES}
      %3 = tosa.add %a, %2 {BINARY}
      tosa.yield %3 : {INT}
    }}""",
    "%0",
)


def test_loops_use_outer_values():
    assert run(LOOP, np.int32(1), np.int32(4), np.int32(10)) == [1 + 4 + 3 + 3]


CALLS = f"""
util.func private @double(%a: {INT}) -> {INT} {{ %0 = tosa.add %a, %a {BINARY}\n util.return %0 : {INT} }}
func.func private @declared(tensor<*xf64>)
func.func @entry(%x: {INT}) -> ({INT}, {INT}, {INT}) attributes {{iree.abi.stub}} {{
  %0 = call @double(%x) : ({INT}) -> {INT}
  %1 = "func.call"(%0) <{{callee = @double}}> : ({INT}) -> {INT}
  %2 = tensor.cast %1 : {INT} to {INT}
  return %2, %2, %x : {INT}, {INT}, {INT}
}}
"""


def test_calls_and_repeated_results():
    results = tosakit.run(parsed(CALLS), {"TosaInput_0": np.int32(3)})
    assert results == {"TosaOutput_0": 12, "TosaOutput_1": 12, "TosaOutput_2": 3}


@pytest.mark.parametrize("dot", ["_", "."])
def test_variables(dot):
    kind = "tensor<1xf32>"
    lines = [f"%0 = tosa.variable{dot}read @sum : {kind}", f"%1 = tosa.add %0, %x : ({kind}, {kind}) -> {kind}"]
    text = function(f"%x: {kind}", kind, *lines, f"tosa.variable{dot}write @sum, %1 : {kind}", "%1")
    model = tosakit.Interpreter(parsed(f"module {{ tosa.variable @sum = dense<1.0> : {kind}\n {text} }}"))
    assert [model.run([np.float32([2])])["TosaOutput_0"].item() for _ in range(2)] == [3, 5]


def test_unsigned_tensors():
    quantized = "tensor<2x!quant.uniform<u8:f32, 1.0>>"
    lines = [
        f"%0 = tosa.cast %x : (tensor<2xui8>) -> {quantized}",
        f"%1 = tosa.cast %0 : ({quantized}) -> tensor<2xf32>",
    ]
    assert run(function("%x: tensor<2xui8>", "tensor<2xf32>", *lines, "%1"), np.uint8([1, 250])) == [[1, 250]]


def test_dynamic_dimensions_are_kept():
    kind = "tensor<?x3xf32>"
    graph = parsed(function(f"%x: {kind}", kind, f"%0 = tosa.abs %x : ({kind}) -> {kind}", "%0"))
    assert [value.shape for value in mlir.parse(written(graph)).main.values] == [(-1, 3)] * 2


LOCATED = f"""#a = loc("net.py":3:7)
func.func @main(%x: {INT} {{tosa.tensor_name = "in/\\22x\\22"}} loc(#a)) -> ({INT} {{tosa.tensor_name = "out"}}) {{
  %0 = tosa.abs %x : ({INT}) -> {INT} loc(#c)
  %mid = tosa.abs %0 : ({INT}) -> {INT} loc("{{\\22node\\22: 1}}")
  %2 = tosa.abs %mid : ({INT}) -> {INT} loc(unknown)
  return %2 : {INT} loc(#a)
}} loc(#a)
#b = loc("abs"(#a))
#c = loc(callsite(#b at "#a)"))
"""


def test_names_and_locations_survive():
    for graph in (parsed(LOCATED), mlir.parse(written(parsed(LOCATED)))):
        assert [value.name for value in graph.main.values] == ['in/"x"', "%0", "mid", "out"]
        locations = ['loc(callsite("abs"("net.py":3:7) at "#a)"))', '{"node": 1}', ""]
        assert [node.location for node in graph.main.nodes] == locations


def test_any_text_stays_text():
    graph, text = parsed(LOCATED), 'loc("a") }\n\\ é \udcff'
    first, second, _ = graph.main.nodes
    first.location = first.outputs[0] = second.inputs[0] = graph.main.values[1].name = text
    node = mlir.parse(written(graph)).main.nodes[0]
    assert (node.location, node.outputs) == (text, [text])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_users_save_it(encoding, tmp_path):
    path = tmp_path / "model.txt"
    path.write_text("// RUN: café\n" + LOOP.replace("\n", "  // note\n"), encoding, newline="\r\n")
    assert written(tosakit.load(path)) == written(parsed(LOOP))


def unary(line, kind=INT):
    return function(f"%x: {kind}", kind, f"%0 = {line} : ({kind}) -> {kind}", "%0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (unary("tosa.abs %x").replace(": (", "("), r"line 2, column 18: expected ':'; found '\(tensor"),
        (unary("tosa.abs %y"), "line 2, column 15: %y is not defined"),
        (unary("tosa.abs %x")[:-3], "expected an operation or '}'; found the end of the file"),
        (unary("tosa.abs %x").replace(f"({INT}) ->", "(tensor<i8>) ->"), "%x is used with another type"),
        (unary("tosa.abs %x").replace("%0", "%x"), "%x is defined twice"),
        (unary("linalg.abs %x"), "expected an operation of TOSA; found 'linalg.abs'"),
        (unary("tosa.sqrt %x"), "'tosa.sqrt' is not an operator"),
        (unary("tosa.abs %x saturate(true)"), "attribute 'saturate'"),
        (unary("tosa.reverse %x"), "to have the attribute axis"),
        (unary("tosa.reverse %x {axis = 1.0}"), "axis of tosa.reverse: expected an integer"),
        (unary("tosa.clamp %x min_val(0 : i8) max_val(300)", "tensor<i8>"), "int8 cannot hold 300"),
        (unary("tosa.clamp %x min_val(0) max_val(200)", "tensor<ui8>"), "is unsigned"),
        (unary("tosa.abs %x", "tensor<f64>"), "type f64"),
        (unary("tosa.abs %x", "f32"), "expected a tensor"),
        (constant("dense_resource<__elided__>", "tensor<9xi8>"), "elided"),
        (constant('opaque<"elided_large_const", "0xDEADBEEF">', "tensor<9xi8>"), "elided"),
        (constant("dense_resource<gone>", "tensor<9xi8>"), "resource 'gone' is not in the file"),
        (constant("dense<[[1, 2, 3], [4]]>", "tensor<2x2xi8>"), r"in lists of shape \[2, 2\]"),
        (constant("dense<[1, 256]>", "tensor<2xi8>"), "int8 cannot hold 256"),
        (constant("dense<[1, 2.5]>", "tensor<2xi8>"), "found '2.5'"),
        (constant("dense<[1, ]>", "tensor<2xi8>"), "expected a value"),
        (constant("dense<1.0>", "tensor<2xf32>", "tensor<2xi8>"), "its result is int8"),
        (constant('dense<"0x0102">', "tensor<3xi8>"), "has 2 bytes"),
        (constant('dense<"0x0G">', "tensor<1xi8>"), "hex digits"),
        (constant("dense<1>", "tensor<999999x999999xi8>"), "more than 2 GiB"),
        (CALLS.replace("private @double", "@double"), "found 'double', 'entry'"),
        (CALLS.replace("tosa.add %a, %a :", "call @double(%a) : (tensor<i32>) -> tensor<i32> //"), "too deeply"),
        ("#a = " + "[" * 5000, "too deeply"),
        ('module attributes {tosa.fbs_version = "2.0.0"} {}', "TOSA 2.0.0"),
    ],
    ids=lambda value: "" if "\n" in value or len(value) > 45 else value,
)
def test_refusals(text, message):
    with pytest.raises(tosakit.TosaError, match=message):
        parsed(text)


def test_nodes_are_written_in_order():
    graph = parsed(LOCATED)
    graph.main.nodes.reverse()
    assert written(graph) == written(parsed(LOCATED))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("ABS", ["nothing"], ["mid"]), "never declared"),
        (Node("ABS", ["out"], ["mid"]), "its own result"),
        (Node("CONST", [], ["mid"]), "0 bytes"),
        (Node("RESIZE", ["%0"], ["mid"]), "mode of mid"),
        (Node("COND_IF", ["%0"], ["mid"], {"then_graph": "main"}), "call themselves"),
    ],
)
def test_a_broken_graph_leaves_no_file(node, message, tmp_path):
    graph = parsed(LOCATED)
    graph.main.nodes[1] = node
    with pytest.raises(tosakit.TosaError, match=message):
        tosakit.save(graph, tmp_path / "graph.mlir")
    assert not list(tmp_path.iterdir())


def test_every_16_bit_float_survives_as_a_literal():
    for name in ("fp16", "bf16"):
        builder, bits = tosakit.Builder(), np.arange(1 << 16, dtype=np.uint16).reshape(-1, 64)
        dtype = tosakit.numerics.dtypes.dtype_named(name)
        graph = builder.build(*(builder.const(row.view(dtype.storage), dtype) for row in bits))
        for value, row in zip(graph.main.values, bits):
            value.data = row.tobytes()  # the builder makes all NaNs alike
        found = [value.stored().view(np.uint16) for value in mlir.parse(written(graph)).main.values]
        assert_same_bits(np.array(found), bits)


def damaged_texts(count, seed):
    rng = seeded("damaged mlir", seed)
    texts = [OLD, LOOP, CALLS, LOCATED, constant("dense_resource<w.0>", "tensor<2xi4>", resource="0102")]
    for op in ("CLAMP", "RESCALE", "RESIZE", "VARIABLE_WRITE", "CUSTOM", "CONV2D", "WHILE_LOOP", "CONST"):
        texts.append(written(random_case(op, OPERATORS[op].types[seed % len(OPERATORS[op].types)], rng).graph).decode())
    tokens = [re.findall(r'"[^"\n]*"|[\w.%#!@-]+|\s+|.', text) for text in texts]
    pool = sorted({token for some in tokens for token in some} | {"1e999", "9" * 30, "0x7FC00000", "-1", "?", "\0"})
    for _ in range(count):
        some = list(tokens[rng.integers(len(tokens))])
        for _ in range(rng.integers(1, 3)):
            at = rng.integers(len(some))
            alike = [token for token in pool if token[0] == some[at][:1] or (token + some[at]).isdigit()]
            choices = [[""], pool, alike or pool, alike or pool][rng.integers(4)]
            some[at] = choices[rng.integers(len(choices))]
        yield "".join(some)


def test_damage_is_reported():
    refused = 0
    for text in damaged_texts(1500, 0):
        try:
            graph = parsed(text)
            tosakit.check(graph)
            written(graph)
        except tosakit.TosaError:
            refused += 1
    assert 0 < refused < 1500
