"""Writes a small int8 network, and the tensors of a device that runs it with two faults, for `tosakit diff`."""

import sys
from pathlib import Path

import numpy as np

import tosakit

LAYERS, CHANNELS = 6, 20


def network(faulty: bool) -> tosakit.Graph:
    rng, b = np.random.default_rng(0), tosakit.Builder()
    x = b.input("image", (1, 24, 24, CHANNELS), "int8")
    for layer in range(LAYERS):
        weights = rng.integers(-127, 128, (CHANNELS, 3, 3, CHANNELS))
        multipliers = rng.integers(1 << 30, 5 << 28, CHANNELS)
        if faulty and layer == 3:
            multipliers[:] = multipliers[0]
        b.location = f"model.py:{10 + layer}"
        # The device pads one convolution with 0, where it should use the zero point.
        padded = b.pad(x, (0, 0, 1, 1, 1, 1, 0, 0), 0) if faulty and layer == 1 else x
        sums = b.conv2d(padded, weights, pad=[int(padded is x)] * 4, input_zp=-3)
        x = b.rescale(b.rename(sums, f"conv{layer}"), "int8", multipliers, [40] * CHANNELS, output_zp=-3)
        b.rename(x, f"scaled{layer}")
    return b.build(x)


def main(folder: Path) -> None:
    tosakit.save(network(faulty=False), folder / "model.tosa")
    image = np.random.default_rng(1).integers(-60, 60, (1, 24, 24, CHANNELS))
    names = ["image", *(f"{kind}{layer}" for layer in range(LAYERS) for kind in ("conv", "scaled"))]
    (folder / "dump").mkdir(exist_ok=True)
    for name, array in tosakit.Interpreter(network(faulty=True)).run([image], names).items():
        array.tofile(folder / "dump" / f"{name}.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
