"""Which tests a suite holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from tosakit.conformance.cases import Selection
from tosakit.conformance.generator.drafts import Needs
from tosakit.datasets import vector_shapes
from tosakit.errors import InputError
from tosakit.numerics.dtypes import DType
from tosakit.target import EXTENSIONS, LEVEL_8K, LEVEL_NONE, PROFILES, Version, features_named, level_named

_VERSIONS = {"1.0": Version(1, 0, 2), "1.1": Version(1, 1, 0, True)}
_TIERS = {"conformance": ("precommit", "nightly"), "scale": ("precommit", "nightly", "full")}
_WIDEST_VECTOR = 256  # bytes


@dataclass(frozen=True)
class Options:
    """`profiles`, `extensions` and `level` describe the device; `operators` and `names` are patterns."""

    suite: str = "conformance"
    tier: str = "precommit"
    seed: int = 0
    operators: Sequence[str] | None = None
    names: Sequence[str] | None = None
    profiles: Sequence[str] | None = None
    extensions: Sequence[str] | None = None
    kind: str = "both"
    level: str = "8k"
    tosa_version: str = "1.0"
    vector_bytes: int = 64

    def __post_init__(self) -> None:
        choices = {"suite": _TIERS, "tier": _TIERS.get(self.suite, ()), "tosa_version": _VERSIONS}
        for name, known in (choices | {"kind": ("positive", "negative", "both")}).items():
            if getattr(self, name) not in known:
                raise InputError(f"{name} is {getattr(self, name)!r}; expected {' or '.join(known)}")
        if not 4 <= self.vector_bytes <= _WIDEST_VECTOR:
            raise InputError(f"a vector of {self.vector_bytes} bytes is outside the range 4 to {_WIDEST_VECTOR}")
        for name in ("operators", "names", "profiles", "extensions"):
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, [text])
        object.__setattr__(self, "level", level_named(self.level).name.lower())
        self.selection.validate()

    @property
    def version(self) -> Version:
        return _VERSIONS[self.tosa_version]

    @property
    def nightly(self) -> bool:
        return self.tier == "nightly"

    @cached_property
    def selection(self) -> Selection:
        texts = self.profiles, self.extensions, self.operators, self.names
        profiles, extensions, operators, names = (None if given is None else list(given) for given in texts)
        return Selection(profiles, extensions, operators, names, self.kind)

    @cached_property
    def patterns(self) -> list[str]:
        return [text.upper() for texts in self.operators or () for text in texts.split(",")]

    @cached_property
    def _features(self) -> tuple[frozenset[str], frozenset[str]]:
        return features_named(self.profiles, PROFILES), features_named(self.extensions, EXTENSIONS)

    def takes_operator(self, name: str) -> bool:
        return not self.patterns or any(fnmatchcase(name.upper(), text) for text in self.patterns)

    def allows(self, needs: Needs) -> bool:
        profiles, extensions = self._features
        return bool(needs.profiles & profiles) and needs.extensions <= extensions and needs.level in ("", self.level)

    def takes(self, precommit: int, nightly: int) -> list[str]:
        """Endings for the names of tests that differ only by chance."""
        return [f"-{take + 1}" * bool(take) for take in range(nightly if self.nightly else precommit)]

    def limits(self, limit: str, affordable: bool = True) -> list[tuple[int, str]]:
        """Values on each side of a limit, and the level that each needs. Level none's may be too large to try."""
        most = getattr(LEVEL_8K, limit)
        return [(most, ""), (most + 1, "none"), *[(getattr(LEVEL_NONE, limit), "none")] * affordable]

    def vector_shapes(self, dtype: DType) -> list[tuple[int, int]]:
        """Widths and heights around whole numbers of vectors."""
        lanes = max(self.vector_bytes // dtype.storage.itemsize, 1)
        one, two = ([row.shape[:2] for row in vector_shapes(lanes, count)] for count in (1, 2))
        # Precommit has the two whose innermost dimension is one over a vector, and one short of two.
        return list(dict.fromkeys(one + two if self.nightly else [one[1], two[2]]))
