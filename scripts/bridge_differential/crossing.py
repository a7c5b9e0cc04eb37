"""The values that cross between a TPU and its host."""

TYPES = {"float32": "f32", "int32": "s32", "int64": "s64", "bool": "pred", "i1": "pred", "i32": "s32", "i64": "s64"}


class Refused(Exception):
    """The bridge makes no program that a TPU could run."""


def describe(direction: str, dtype: str, dims: list[str] | None) -> str:
    """As `tpusim inspect` spells a value."""
    if dtype in ("string", "resource", "variant"):
        raise Refused(f"a {dtype} would cross")
    is_known = dims is not None and not {"?", "-1", "*"} & set(dims)
    return f"{direction} {TYPES.get(dtype, dtype)}" + (f"[{','.join(dims or [])}]" if is_known else "")
