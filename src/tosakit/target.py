"""What a device can promise: versions, profiles, extensions and levels."""

from collections.abc import Iterable
from typing import NamedTuple

from tosakit.errors import InputError


class Version(NamedTuple):
    major: int
    minor: int
    patch: int = 0
    draft: bool = False

    @property
    def series(self) -> tuple[int, int]:
        """What selects the type tables. Writers set the draft flag too loosely for it to count."""
        return self.major, self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}{'-draft' * self.draft}"


V1_0 = (1, 0)
V1_1 = (1, 1)

PRO_INT, PRO_FP = PROFILES = ("PRO-INT", "PRO-FP")

# Each extension, with the profiles that it can extend.
EXTENSIONS = {
    "EXT-INT16": (PRO_INT,),
    "EXT-INT4": (PRO_INT,),
    "EXT-BF16": (PRO_FP,),
    "EXT-FP8E4M3": (PRO_FP,),
    "EXT-FP8E5M2": (PRO_FP,),
    "EXT-FFT": (PRO_FP,),
    "EXT-VARIABLE": PROFILES,
    "EXT-CONTROLFLOW": PROFILES,
    "EXT-DYNAMIC": PROFILES,
    "EXT-DOUBLEROUND": (PRO_INT,),
    "EXT-INEXACTROUND": (PRO_INT,),
    # From TOSA 1.1
    "EXT-INT64": PROFILES,
    "EXT-SHAPE": PROFILES,
    "EXT-ARGMIN": PROFILES,
    "EXT-MX-COMMON": (PRO_FP,),
    "EXT-MX-FP4E2M1": (PRO_FP,),
    "EXT-MX-FP6E2M3": (PRO_FP,),
    "EXT-MX-FP6E3M2": (PRO_FP,),
    "EXT-MX-FP8E4M3": (PRO_FP,),
    "EXT-MX-FP8E5M2": (PRO_FP,),
    "EXT-MX-INT8": (PRO_FP,),
    "EXT-MXFP-CONV": (PRO_FP,),
}


class Level(NamedTuple):
    name: str
    max_rank: int
    max_kernel: int
    max_stride: int
    max_scale: int
    max_log2_size: int
    max_nesting: int
    max_tensor_list_size: int
    max_shape_len: int  # from TOSA 1.1


LEVEL_8K = Level("8K", 6, 8192, 8192, 256, 31, 6, 64, 16)
LEVEL_NONE = Level("none", 32, 2**31 - 1, 2**31 - 1, 2048, 63, 256, 256, 64)


_LEVELS = {"8k": LEVEL_8K, "eightk": LEVEL_8K, "none": LEVEL_NONE}


def level_named(name: str) -> Level:
    if not (level := _LEVELS.get(str(name).lower())):
        raise InputError(f"unknown level {name!r}; expected '8k' or 'none'")
    return level


def features_named(names: Iterable[str] | None, known: Iterable[str]) -> frozenset[str]:
    """Resolve profile or extension names, however spelled: PRO-INT, pro_int, tosa-pro-int and int are the same."""
    known = tuple(known)
    if names is None:
        return frozenset(known)
    choices = {feature[4:]: (feature,) for feature in known} | {"ALL": known, "NONE": ()}
    found: set[str] = set()
    for text in [names] if isinstance(names, str) else names:
        for name in text.split(","):
            key = name.strip().upper().replace("_", "-").removeprefix("TOSA-").removeprefix(known[0][:4])
            if key not in choices:
                raise InputError(f"unknown profile or extension {name!r}; expected one of {', '.join(known)}")
            found.update(choices[key])
    return frozenset(found)
