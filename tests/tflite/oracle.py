import numpy as np
import pytest

import tosakit

litert = pytest.importorskip("ai_edge_litert.interpreter")


class LiteRT:
    """The reference kernels, with every tensor kept."""

    def __init__(self, data, shapes=()):
        self.model = litert.Interpreter(
            model_content=data,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        for details, shape in zip(self.model.get_input_details(), shapes):
            self.model.resize_tensor_input(details["index"], shape)
        self.model.allocate_tensors()
        self.inputs = self.model.get_input_details()

    def run(self, inputs):
        for details, array in zip(self.inputs, inputs, strict=True):
            self.model.set_tensor(details["index"], array)
        self.model.invoke()
        return [self.model.get_tensor(details["index"]) for details in self.model.get_output_details()]

    def results(self):
        """Name to index, for what the main subgraph's operators write."""
        names = {tensor["index"]: tensor["name"] for tensor in self.model.get_tensor_details()}
        written = [int(index) for op in self.model._get_ops_details() for index in op["outputs"]]
        return {names.get(index) or f"tensor_{index}": index for index in written}


def assert_agree(ours, theirs, tolerance, what):
    """Integers are equal. Floats may be off by `tolerance` times the largest finite magnitude."""
    if theirs.dtype.kind == "c":
        theirs = np.stack([theirs.real, theirs.imag], -1)
    assert ours.shape == theirs.shape, what
    assert ours.dtype == theirs.dtype, what
    if theirs.dtype.kind == "f" and tolerance:
        peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * peak, err_msg=what)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=what)


def assert_converts(model, tolerance=0, what=""):
    """Runs twice, for the sake of models with state."""
    data = model.data()
    ours, theirs = tosakit.Interpreter(data, engine="numpy"), LiteRT(data)
    assert ours.graph.version.series == (1, 0) or any(value.dtype.name == "int64" for value in ours.outputs)
    for _ in range(2):
        for mine, other in zip(ours.run(model.tosa_inputs()).values(), theirs.run(model.inputs), strict=True):
            assert_agree(mine, other, tolerance, what)
    return ours.graph
