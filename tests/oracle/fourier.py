"""FFT2D and RFFT2D as plain sums in fp64, with the error that a dot product of that length may have."""

import math

from oracle.tensor import Tensor, operator, positions


def _transform(out, parts, width_kept, direction):
    """The bound takes each input at the size of the largest finite one."""
    batch, height, width = parts[0].shape
    length = height * width * len(parts)
    peak = max([2.0**-126] + [abs(value) for part in parts for value in part.values if math.isfinite(value)])
    shape = batch, height, width_kept
    results = [Tensor(out, shape, [], []), Tensor(out, shape, [], [])]
    for n, u, v in positions(shape):
        real_terms, imag_terms = [], []
        for row, column in positions((height, width)):
            turns = row * u % height / height, column * v % width / width
            angle = direction * math.tau * sum(turns)
            re = parts[0].at(n, row, column)
            real_terms.append((re, math.cos(angle)))
            if len(parts) == 2:
                im = parts[1].at(n, row, column)
                real_terms.append((im, -math.sin(angle)))
                imag_terms += [(re, math.sin(angle)), (im, math.cos(angle))]
            elif any(turn not in (0, 0.5) for turn in turns):
                imag_terms.append((re, math.sin(angle)))
        for result, terms in zip(results, (real_terms, imag_terms)):
            result.values.append(sum((value * factor for value, factor in terms), 0.0))
            # A factor that is 0 but for the rounding of its angle must not shrink the bound to nothing.
            weight = max(sum(abs(factor) for _, factor in terms), 1)
            result.slack.append(2 * length * max(weight * peak * 2.0**-24, 2.0**-126))
    return results


@operator("FFT2D")
def fft(out, real, imag, inverse, local_bound=False):
    return _transform(out, [real, imag], real.shape[2], 1 if inverse else -1)


@operator("RFFT2D")
def real_fft(out, real, local_bound=False):
    return _transform(out, [real], real.shape[2] // 2 + 1, -1)
