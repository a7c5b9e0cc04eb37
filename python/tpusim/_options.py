"""Keywords. The library's settings check their values."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from . import _native

Path: TypeAlias = str | os.PathLike[str]


class SimulationOptions(TypedDict, total=False):
    """How to simulate. A quantity is text such as "40us", "25GB/s" or "4GiB", or else in seconds and bytes."""

    chip: Path
    topology: str | None
    slices: int
    steps: int
    numerics: Literal["exact", "tpu"]
    timing_only: bool
    trips: Mapping[str, int] | None
    soft_placement: bool | None
    bridge: Literal["graph", "mlir"] | None
    skip_passes: Sequence[str]
    host_latency: float | str | None
    host_bandwidth: float | str | None
    host_threads: int | None
    host_time: Literal["modeled", "measured"]
    jitter: bool
    schedule: int | None
    seed: int
    threads: int | None
    max_time: float | str | None
    max_nesting: int | None
    max_call_depth: int | None
    max_copies: int | None
    max_tensor_size: int | str | None
    max_steering_size: int | str | None
    max_cores: int | None
    max_decompressed: int | str | None
    output_dir: Path | None
    json: Path | None
    trace: Path | None
    xprof: Path | None
    html: Path | None


class Options(SimulationOptions, total=False):
    """The flags of `tpusim run`."""

    feeds: Mapping[str, ArrayLike] | Path | None
    fetches: Sequence[str]
    targets: Sequence[str]
    inits: Sequence[str]
    signature: str | None
    tags: Sequence[str]
    auto_cluster: bool
    out: Path | None


FILES = frozenset({"out", "json", "trace", "xprof", "html"})
ALL = Options.__optional_keys__


def check(function: str, options: Mapping[str, object], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def settings(options: Mapping[str, Any], draws_on: bool = False) -> _native.Settings:
    """Feeds that are arrays belong to a call, and are left out."""
    keywords = {name: value for name, value in options.items() if not (name == "feeds" and has_arrays(value))}
    return _native.Settings(keywords, draws_on)


def has_arrays(feeds: object) -> bool:
    return hasattr(feeds, "items")
