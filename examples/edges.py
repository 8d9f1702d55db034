"""Builds an int8 edge detector, runs it on a drawing, and shows both. Given a folder, also saves the model there."""

import sys
from pathlib import Path

import numpy as np

import tosakit

SIZE = 36


def edge_detector() -> tosakit.Graph:
    b = tosakit.Builder()
    image = b.input("image", (1, SIZE, SIZE, 1), "int8")
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    gradients = b.conv2d(image, np.stack([sobel, sobel.T])[..., None], pad=(1, 1, 1, 1), input_zp=-128)
    strength = b.reduce_sum(b.abs(gradients), axis=3)
    b.output(b.rescale(strength, "int8", multiplier=1 << 30, shift=32, output_zp=-128), "edges")
    return b.build()


def drawing() -> np.ndarray:
    """A house under the sun."""
    y, x = np.mgrid[:SIZE, :SIZE]
    picture = np.full((SIZE, SIZE), -128, np.int8)
    picture[(y - 8) ** 2 + (x - 28) ** 2 < 34] = 127
    picture[(y >= 18) & (y < 34) & (abs(x - 13) < 10)] = 40
    picture[(y < 18) & (abs(x - 13) < y - 5)] = 90
    picture[(y >= 24) & (abs(x - 13) < 4)] = -128
    return picture[None, :, :, None]


def shaded(image: np.ndarray) -> list[str]:
    # A character is about twice as tall as it is wide.
    rows = image.reshape(-1, 2, SIZE).astype(int).max(axis=1)
    return ["".join(" .:-=+*#%@"[(value + 128) * 10 // 256] for value in row) for row in rows]


def main() -> None:
    graph, image = edge_detector(), drawing()
    edges = tosakit.run(graph, [image])["edges"]
    print(f"{'image':^{SIZE}} | {'edges':^{SIZE}}")
    for left, right in zip(shaded(image), shaded(edges)):
        print(left, "|", right)
    report = tosakit.check(graph)
    print(f"The graph is {report.status.name}, and needs {' and '.join(report.profiles)} at level {report.level}.")
    for folder in map(Path, sys.argv[1:2]):
        tosakit.save(graph, folder / "edges.tosa")
        np.save(folder / "image.npy", image)
        print(f"Try: tosakit run {folder / 'edges.tosa'} -i {folder / 'image.npy'}")


if __name__ == "__main__":
    main()
