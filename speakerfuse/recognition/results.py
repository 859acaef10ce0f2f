"""The results of the recogniser. The commands print these fields as JSON."""

from dataclasses import dataclass
from typing import Literal

type Decision = Literal["same", "different", "inconclusive"]


@dataclass(frozen=True)
class Comparison:
    similarity: float  # a cosine; no threshold on it generalises across domains
    llr: float | None  # the natural log of the likelihood ratio; None if a cohort is required
    decision: Decision | None
    threshold: float | None  # on the llr, from the prior and the costs
    speech_seconds: tuple[float, float]
    reason: str | None  # why there is no decision
    shared_seconds: tuple[float, float]  # of audio that both sides have, which is left out
    is_copy: bool
    audio: tuple[str, str]
    sha256: tuple[str | None, str | None]  # of each side, if it is one file
    llr_bounds: tuple[float, float] | None
    system: str
    system_sha256: str
    cohort_size: int
    calibration_speakers: int | None  # their number sets `llr_bounds`
    cautions: list[str]


@dataclass(frozen=True)
class Candidate:
    name: str
    similarity: float
    llr: float | None


@dataclass(frozen=True)
class Identification:
    speaker: str | None  # only if the decision is "known"
    decision: Literal["known", "unknown", "inconclusive"] | None
    candidates: list[Candidate]  # by descending score
    threshold: float | None  # on the first candidate's llr, adjusted for the gallery size
    speech_seconds: float
    reason: str | None
    shared_seconds: float
    is_copy: bool
    audio: str
    segment: str | None  # the id, for DATA
    sha256: str | None
    llr_bounds: tuple[float, float] | None
    system: str
    system_sha256: str
    cohort_size: int
    calibration_speakers: int | None
    cautions: list[str]


@dataclass(frozen=True)
class Enrolled:
    name: str
    recordings: int
    speech_seconds: float
