"""tosakit-infer-shapes: the files of Arm's infer_shapes, which ExecuTorch runs on graphs with dynamic shapes."""

from collections.abc import Sequence
from pathlib import Path

from tosakit.cli import Parser, guarded
from tosakit.errors import FormatError

PROGRAM = "tosakit-infer-shapes"


def _is_shape(dims: object) -> bool:
    return isinstance(dims, list) and all(type(size) is int for size in dims)


def _resolve(request: Path) -> int:
    from tosakit.formats.files import parse_json, read_bytes, reading
    from tosakit.graph import specialize
    from tosakit.graph_files import load, save

    data = read_bytes(request)
    with reading(request):
        fields = parse_json(data)
        file, shapes = (fields.get(key) if isinstance(fields, dict) else None for key in ("tosa_file", "shapes"))
        if not isinstance(file, str) or not isinstance(shapes, dict) or not all(map(_is_shape, shapes.values())):
            raise FormatError('expected a path under "tosa_file", and a list of sizes for each input under "shapes"')
    path = request.parent / file if (request.parent / file).exists() else Path(file)
    graph = load(path)
    # ExecuTorch also lists the inputs that the graph does not use.
    bound = specialize(graph, {name: dims for name, dims in shapes.items() if name in graph.main.inputs})
    save(bound, path.with_name(f"resolved_{path.name}"))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog=PROGRAM, description="Writes the static graph resolved_NAME beside the dynamic graph NAME.")
    parser.add_argument("request", type=Path, metavar="FILE", help='{"tosa_file": NAME, "shapes": {INPUT: [1, 8]}}')
    arguments = parser.parse_args(argv)
    return guarded(PROGRAM, lambda: _resolve(arguments.request))


if __name__ == "__main__":
    raise SystemExit(main())
