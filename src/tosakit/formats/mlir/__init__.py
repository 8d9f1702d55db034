"""MLIR text in the TOSA dialect.

`scanner`, `attributes` and `operations` parse it into a tree and know no operator; `reader` makes a graph of that.
`spelling` holds what the operators' declarations do not say.
"""

from tosakit.formats.mlir.reader import parse
from tosakit.formats.mlir.writer import write

__all__ = ["parse", "write"]
