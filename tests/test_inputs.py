"""Arrays and tensor files as users really have them."""

import io
import pickle

import ml_dtypes
import numpy as np
import pytest
from support import assert_same_bits

import tosakit
from tosakit import InputError

X = (np.arange(24).reshape(1, 2, 3, 4) * 3 - 30).astype(np.int16)


def passing(shape, dtype):
    b = tosakit.Builder()
    b.output(b.identity(b.input("x", shape, dtype)), "y")
    return b.build()


def through(array, dtype, **options):
    return tosakit.Interpreter(passing(np.shape(array), dtype), **options).run([array])["y"]


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(">i2"),
        lambda x: np.repeat(x, 2, axis=3)[..., ::2],
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: x.astype(np.int64),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(ml_dtypes.bfloat16),
        lambda x: x.tolist(),
    ],
)
def test_any_layout_or_type_that_keeps_the_values(form, engine):
    result = through(form(X), "int16", engine=engine)
    assert_same_bits(result, X)
    assert result.flags.writeable and result.flags.c_contiguous


@pytest.mark.parametrize(
    ("array", "dtype", "message"),
    [
        (np.array([1, 128]), "int8", r"must be int8, but is int64, and element \[1\] is 128"),
        (np.array([5, 200], np.uint8), "int8", "is 200.*subtract 128"),
        (np.array([0.5]), "int32", "quantize"),
        (np.array([np.nan]), "int32", "nan"),
        (np.array([0.1]), "fp32", "round the data to fp32"),
        (np.array([2**24 + 1]), "fp32", "16777217"),
        (np.array([2**64 - 1], np.uint64), "int32", "does not fit"),
        (np.array([8], np.int8), "int4", "is 8"),
        (np.array([2**47]), "int48", "does not fit"),
        (np.array([2]), "bool", "is 2"),
        (np.array([1], np.int16), "bf16", "values or bits"),
        (np.array(["1"]), "int8", "must be int8"),
        (np.array([1j]), "fp32", "complex"),
    ],
)
def test_a_value_that_would_change_is_refused(array, dtype, message):
    with pytest.raises(InputError, match=message):
        through(array, dtype)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_as_ml_dtypes_bits_or_wider_floats(name):
    values = np.array([1.5, -0.0, 448, np.nan]).astype(getattr(ml_dtypes, name))
    size = values.itemsize
    for form in values, values.view(f"u{size}"), values.view(f"V{size}"), values.astype(np.float32):
        assert_same_bits(through(form, name), values)


def test_uint8_is_bits_where_the_graph_reads_it_as_unsigned():
    b = tosakit.Builder()
    x = b.reshape(b.input("x", [1, 3], "int8"), [3])
    graph = b.build(b.rescale(x, "int8", 1 << 30, 30, input_zp=128, input_unsigned=True))
    for dtype in np.uint8, np.int64:
        assert tosakit.run(graph, [np.array([[0, 128, 255]], dtype)])["rescale"].tolist() == [-128, 0, 127]
    assert through(np.array([127], np.uint8), "int8").tolist() == [127]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X.transpose(0, 3, 1, 2)], r"must have shape \[1, 2, 3, 4\], but has \[1, 4, 2, 3\]; it looks like NCHW"),
        ([X[0]], "batch"),
        ({"z": X}, "no input is named 'z'; the graph's inputs are 'x'"),
        ({}, "nothing was given for 'x'"),
        ([X, X], "takes 1 inputs"),
        ([[[1], [2, 3]]], "not an array"),
    ],
)
def test_wrong_shapes_and_names(inputs, message):
    with pytest.raises(InputError, match=message):
        tosakit.run(passing(X.shape, "int16"), inputs)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        saved(np.save, np.asfortranarray(X)),
        saved(np.save, X.astype(">i4")),
        saved(np.savez, X),
        saved(np.savez, x=X),
        saved(np.savez_compressed, anything=X),
    ],
    ids=["fortran", "big-endian", "npz", "named", "compressed"],
)
def test_tensor_files(command, tmp_path, contents):
    tosakit.save(passing(X.shape, "int16"), "m.tosa")
    (tmp_path / "in put=1").write_bytes(contents)
    assert command("run", "m.tosa", "-i", "in put=1", "-o", "out").status == 0
    assert_same_bits(np.load("out/y.npy"), X)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (saved(np.save, X)[:-1], "expected 48 bytes of data for int16 [1, 2, 3, 4]; found 47"),
        (saved(np.save, X)[:20], "header is cut off"),
        (saved(np.savez, x=X)[:-30], "cut off"),
        (saved(np.savez, a=X, b=X), "no input is named 'a', 'b'"),
        (b"\x89PNG\r\n\x1a\n", "expected a NumPy"),
        (pickle.dumps(Trap()), "expected a NumPy"),
        (saved(np.save, np.array([Trap()])), "pickled"),
        (saved(np.savez, x=np.array([Trap()])), "pickled"),
        (saved(np.save, X.transpose(0, 3, 1, 2)), "NCHW"),
    ],
    ids=range(11),
)
def test_bad_tensor_files(command, tmp_path, contents, message):
    tosakit.save(passing(X.shape, "int16"), "m.tosa")
    if contents is not None:
        (tmp_path / "x.npy").write_bytes(contents)
    status, _, error = command("run", "m.tosa", "-i", "x.npy", "-o", "out")
    assert status == 3 and message in error and error.count("\n") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"m.tosa", "x.npy"}


@pytest.mark.parametrize(
    ("dtype", "array", "descriptor"),
    [
        ("bf16", np.array([1.5], ml_dtypes.bfloat16), b"'<V2'"),
        ("fp8e4m3", np.array([1.5], ml_dtypes.float8_e4m3fn), b"'<V1'"),
        ("fp8e5m2", np.array([1.5], ml_dtypes.float8_e5m2), b"'|u1'"),
        ("int4", np.array([-7], np.int8), b"'|i1'"),
        ("int48", np.array([-(2**47)]), b"'<i8'"),
    ],
)
def test_types_that_numpy_lacks_are_stored_as_arm_does(command, tmp_path, dtype, array, descriptor):
    tosakit.save(passing([1], dtype), "m.tosa")
    np.save("x.npy", array)
    assert command("run", "m.tosa", "-i", "x.npy", "-o", "once").status == 0
    assert command("run", "m.tosa", "-i", "once/y.npy", "-o", "twice").status == 0
    written = (tmp_path / "twice/y.npy").read_bytes()
    assert descriptor in written and written.endswith(b"\n" + array.tobytes())
