"""Shards: partitions of a command's work, for separate processes or machines."""

from collections.abc import Sequence
from dataclasses import dataclass

from speakerfuse.errors import InputError

MAX_SHARDS = 1000  # Slurm's default limit on the size of a job array


@dataclass(frozen=True)
class Shard:
    number: int  # 1-based
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.number <= self.count <= MAX_SHARDS:
            raise InputError(
                f"invalid shard {self}: expected K/N, with K from 1 to N and N up to {MAX_SHARDS:,}"
            )

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


@dataclass(frozen=True)
class ShardInfo:
    """The shard that wrote an output, and the fingerprint of the merged output of all shards."""

    shard: Shard
    merged_fingerprint: str


def select_shard_items[Item](items: Sequence[Item], shard: Shard | None) -> Sequence[Item]:
    """Return the contiguous, possibly empty slice of `items` for `shard`, or all if it is None.

    The slices of shards 1 to N concatenate to `items`.
    """
    if not shard:
        return items
    start, stop = (len(items) * k // shard.count for k in (shard.number - 1, shard.number))
    return items[start:stop]
