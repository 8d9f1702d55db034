"""Reading compliance configurations: today's form, and both of 2023."""

import json
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tosakit.errors import FormatError, InputError, listing
from tosakit.formats.files import parse_json, reading
from tosakit.numerics.dtypes import BLOCK, DTYPES, FP8UE8M0, MX_ELEMENTS, DType, Shape

SCHEMA_PATH = Path(__file__).with_name("config.schema.json")

_TYPES = {dtype.name.upper(): dtype for dtype in DTYPES}
_MODES_WITH_INFO = {"ULP", "DOT_PRODUCT", "REDUCE_PRODUCT", "MAX_RELATIVE", "RESCALE_INEXACT"}


class Rule(NamedTuple):
    """How to judge one tensor. `info` is the part of the configuration that belongs to `mode`."""

    mode: str
    info: dict[str, Any]
    dtype: DType | None = None
    shape: Shape | None = None
    unsigned: bool = False  # the result may come as unsigned integers
    scale_name: str = ""  # the tensor that holds its block scales
    scale: "Rule | None" = None  # and that tensor's rule


@cache
def _validator() -> Callable[[Any], Any]:
    import fastjsonschema

    return fastjsonschema.compile(json.loads(SCHEMA_PATH.read_bytes()))


def read_config(config: Any) -> dict[str, Rule]:
    """The rule for each tensor, from a configuration or a whole desc.json, as a dict or as JSON text."""
    with reading("the compliance configuration"):
        config = parse_json(config) if isinstance(config, str | bytes) else config
        root = "$"
        if isinstance(config, dict) and isinstance(config.get("meta"), dict) and "compliance" in config["meta"]:
            config, root = config["meta"]["compliance"], "$.meta.compliance"
        try:
            _validator()(config)
        except (ValueError, TypeError) as error:
            raise FormatError(str(error).replace("data", root, 1)) from None
        rules = {name: rule_of(entry, f"{root}.tensors.{name}") for name, entry in config["tensors"].items()}
        for name, rule in rules.items():
            if rule.scale_name:
                scale, path = rules.get(rule.scale_name), f"{root}.tensors.{name}"
                if scale is None or scale.dtype is not FP8UE8M0 or scale.scale_name:
                    raise FormatError(f"{path}.scale_tensor_name must name another entry, of type FP8UE8M0")
                if rule.dtype not in MX_ELEMENTS or rule.mode != scale.mode or rule.mode not in ("EXACT", "ULP"):
                    raise FormatError(f"{path} has scales, so it needs an MX type, and EXACT or ULP as they do")
                rules[name] = rule._replace(scale=scale)
        return rules


def rule_of(entry: dict[str, Any], path: str = "$") -> Rule:
    """From an entry that fits the schema."""
    mode = entry["mode"]
    key = f"{mode.lower()}_info"
    if key not in entry and mode in _MODES_WITH_INFO:
        raise FormatError(f"{path} must contain {key!r}, as its mode is {mode}")
    info = dict(entry.get(key, {}))
    type_path = f"{path}.data_type" if "data_type" in entry else f"{path}.{key}.data_type"
    type_name = entry.get("data_type", info.get("data_type"))
    if type_name is not None and type_name.removeprefix("U") not in _TYPES:
        raise FormatError(f"{type_path} is {type_name!r}; expected one of {', '.join(_TYPES)}")
    info.pop("data_type", None)
    for name, number in info.items():
        if not (isinstance(number, int) and number > 1e308) and math.isfinite(float(number)):
            info[name] = number if isinstance(number, bool) else float(number)
        else:
            raise FormatError(f"{path}.{key}.{name} must be finite")
    if mode == "DOT_PRODUCT" and ("ks" in info) == ("ksb" in info):
        raise FormatError(f"{path}.{key} must contain either 'ksb' or, in the forms of 2023, 'ks'")
    dtype = _TYPES[type_name.removeprefix("U")] if type_name else None
    if dtype and mode != "EXACT" and dtype.is_float == (mode == "RESCALE_INEXACT"):
        raise FormatError(f"{type_path} is {type_name}, which mode {mode} cannot judge")
    unsigned = bool(info.get("unsigned_data") or (type_name and type_name.startswith("U")))
    if "scale_tensor_name" in entry and entry.get("block_size", BLOCK) != BLOCK:
        raise FormatError(f"{path}.block_size is {entry['block_size']}; expected {BLOCK}")
    shape = tuple(map(int, entry["shape"])) if "shape" in entry else None
    return Rule(mode, info, dtype, shape, unsigned, entry.get("scale_tensor_name", ""))


def rule_named(rules: dict[str, Rule], name: str) -> Rule:
    if name not in rules:
        raise InputError(f"the compliance configuration has no entry for {name!r}; it has {listing(rules)}")
    return rules[name]
