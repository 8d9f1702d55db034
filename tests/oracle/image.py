"""RESIZE."""

import math

from oracle.numbers import FLOATS, fit
from oracle.tensor import Tensor, exact_quotient, operator


@operator("RESIZE")
def resize(out, x, scale, offset, border, mode):
    numerators, denominators = scale.values[::2], scale.values[1::2]

    def samples(axis):
        """For each output row or column: the two input ones around it, and how far it is past the first."""
        size, n, d = x.shape[1 + axis], numerators[axis], denominators[axis]
        count = exact_quotient(n * (size - 1) + border.at(axis) - offset.at(axis), d) + 1
        places = [divmod(offset.at(axis) + i * d, n) for i in range(count)]
        return [(max(whole, 0), min(whole + 1, size - 1), past, n) for whole, past in places]

    def closest(first, second, past, n):
        return second if 2 * past >= n else first

    def rounded(value):
        return value if out in ("fp16", "bf16") else fit(value, "fp32" if out in FLOATS else out)

    def weighted(first, second, past, n):
        if out not in FLOATS:
            return (first, n - past), (second, past)
        fraction = rounded(past / n)
        return (first, rounded(1 - fraction)), (second, fraction)

    def element(n, i, j, c):
        if mode != "BILINEAR":
            return x.at(n, closest(*rows[i]), closest(*columns[j]), c)
        total, *rest = [
            rounded(rounded(x.at(n, row, column, c) * vertical) * horizontal)
            for row, vertical in weighted(*rows[i])
            for column, horizontal in weighted(*columns[j])
        ]
        for term in rest:
            total = rounded(total + term)
        return fit(total, out) if out.startswith("fp8") else total

    rows, columns = samples(0), samples(1)
    result = Tensor.of(out, (x.shape[0], len(rows), len(columns), x.shape[3]), element)
    if mode == "BILINEAR" and out in ("fp16", "bf16"):
        # Leaving infinities out of the peak is stricter than the specification, where one lifts the limit.
        form = FLOATS[out]
        peak = max((abs(value) for value in x.values if math.isfinite(value)), default=0)
        slack = max(20 * 2.0**-form.fraction_bits * max(peak, 2.0**form.lowest_exponent), 0.006 * peak)
        result.slack = [slack] * len(result.values)
    return result
