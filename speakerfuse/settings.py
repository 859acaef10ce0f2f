"""Every setting that changes a result. The defaults are the multilateral paper's.

conf/gmm.toml explains each field. Field names are public: they are the keys of settings files and
are stored in archives.

Older archives are missing any field that was added later. A new field's default must therefore
reproduce the earlier behaviour; otherwise put the value that does in `metadata["initial_value"]`
(see storage/archives/stored_settings.py).
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from speakerfuse.errors import InputError

FeatureNorm = Literal[
    "none", "mean", "mean-variance", "sliding-mean", "sliding-mean-variance", "warp"
]
NormMethod = Literal["z", "t", "zt", "s", "as", "cohort"]
ListFormat = Literal["text", "hdf5", "voxceleb", "nist-tsv", "bosaris", "sidekit"]
ListType = Literal["scores", "key", "trials"]
ColumnOrder = Literal["last", "first"]  # the position of the score or label in a line
Criterion = Literal["min-dcf", "eer", "accuracy"]
OpdTask = Literal["verify", "identify"]
OpdEntries = Literal["log", "centred", "share"]
BackendMethod = Literal["cosine", "whiten", "wccn", "lda", "plda"]
Fold = Literal["dev", "test"]
VoxCelebList = Literal["O", "E", "H"]

MAX_UNITS = 500  # in an HMM set; also limits the number of distinct phone labels

# The cohort scores that each normalisation method requires.
NORM_COHORTS: dict[NormMethod, tuple[str, ...]] = {
    "z": ("cohort",),
    "t": ("test_cohort",),
    "zt": ("cohort", "test_cohort", "impostor_cohort"),
    "s": ("cohort", "test_cohort"),
    "as": ("cohort", "test_cohort"),
    "cohort": ("cohort", "test_cohort"),
}
# The default number of top cohort scores for each method that does not use them all.
NORM_TOP_COUNTS: dict[NormMethod, int] = {"as": 300, "cohort": 10}


def _require_range(settings: object, **ranges: tuple[float, float]) -> None:
    """Raise InputError if a field of `settings` is outside its inclusive range in `ranges`."""
    for name, (minimum, maximum) in ranges.items():
        value = getattr(settings, name)
        if not minimum <= value <= maximum:
            raise InputError(
                f"{name} is {value}, but must be from {minimum:,.10g} to {maximum:,.10g}"
            )


@dataclass(frozen=True)
class FrontEnd:
    sample_rate: int = 8000
    frame_ms: float = 25.0
    shift_ms: float = 10.0
    pre_emphasis: float = 0.97
    filters: int = 19
    filter_scale: Literal["mel", "linear"] = "mel"
    low_hz: float = 200.0
    high_hz: float = 3800.0
    cepstra: int = 12
    lifter: int = 0
    energy: bool = True
    derivatives: int = 2
    derivative_reach: int = 2
    detect_speech: bool = True
    speech_range_db: float = 30.0
    normalisation: FeatureNorm = "mean"
    sliding_seconds: float = 3.0
    pitch: bool = False

    def __post_init__(self) -> None:
        _require_range(
            self,
            sample_rate=(1000, 192_000),
            frame_ms=(5, 200),
            shift_ms=(1, self.frame_ms),
            pre_emphasis=(0, 1),
            filters=(2, 256),
            high_hz=(100, self.sample_rate / 2),
            low_hz=(0, self.high_hz - 100),
            cepstra=(1, self.filters - 1),
            lifter=(0, 1000),
            derivatives=(0, 3),
            derivative_reach=(1, 10),
            speech_range_db=(1, 100),
            sliding_seconds=(0.5, 60),
        )

    @property
    def frame_samples(self) -> int:
        return round(self.sample_rate * self.frame_ms / 1000)

    @property
    def shift_samples(self) -> int:
        return round(self.sample_rate * self.shift_ms / 1000)

    @property
    def shift_seconds(self) -> float:
        return self.shift_samples / self.sample_rate

    @property
    def feature_dim(self) -> int:
        return (self.cepstra + self.energy) * (self.derivatives + 1) + 4 * self.pitch


@dataclass(frozen=True)
class Augmentation:
    speed_step: float = 0.1
    speed_steps: int = 2
    copies: int = 2
    piece_seconds: float = 15.0
    speaker_seconds: float = 75.0
    seed: int = 0

    def __post_init__(self) -> None:
        _require_range(
            self,
            speed_step=(0.01, 0.5),
            speed_steps=(0, int(0.5 / max(self.speed_step, 0.01))),
            copies=(0, 100),
            piece_seconds=(1, 3600),
            speaker_seconds=(1, 1e9),
            seed=(0, 1e9),
        )

    @property
    def speeds(self) -> list[float]:
        """The speed perturbation factors, in order of distance from 1."""
        steps = sorted(range(-self.speed_steps, self.speed_steps + 1), key=abs)
        return [round(1 + step * self.speed_step, 6) for step in steps]


@dataclass(frozen=True)
class UbmTraining:
    components: int = 256
    iterations: int = 10
    variance_floor: float = 0.01

    def __post_init__(self) -> None:
        _require_range(
            self, components=(1, 16_384), iterations=(0, 10_000), variance_floor=(1e-6, 1)
        )


@dataclass(frozen=True)
class HmmTraining:
    classes: int = 28
    iterations: int = 6
    variance_floor: float = 0.01

    def __post_init__(self) -> None:
        _require_range(
            self, classes=(2, MAX_UNITS), iterations=(0, 10_000), variance_floor=(1e-6, 1)
        )


@dataclass(frozen=True)
class LabelReading:
    phn_rate: int = 16_000
    diacritic_mark: str = "_"

    def __post_init__(self) -> None:
        _require_range(self, phn_rate=(1, 10_000_000))


@dataclass(frozen=True)
class OpdTraining:
    components: int = 32
    cross_validate: bool = False
    entries: OpdEntries = "log"
    secondary: Literal["own", "ratio", "adapted", "linear"] = "own"
    secondary_components: int = 8
    shrinkage: float = 1.0
    close: int = 5
    far: int = 5
    variance_floor: float = 0.01

    def __post_init__(self) -> None:
        _require_range(
            self,
            components=(1, 2048),
            secondary_components=(1, 256),
            shrinkage=(1e-4, 1),
            close=(1, 100),
            far=(0, 100),
            variance_floor=(1e-6, 1),
        )


@dataclass(frozen=True)
class SubspaceTraining:
    components: int = 384
    align_cepstra: int = 12
    align_centred: bool = True
    temperature: float = 1.5
    rank: int = 110
    iterations: int = 3
    frame_weight: float = 0.12
    common: int = 6

    def __post_init__(self) -> None:
        _require_range(
            self,
            components=(1, 2048),
            align_cepstra=(1, 255),
            temperature=(0.1, 100),
            rank=(1, 400),
            iterations=(0, 10_000),
            frame_weight=(0, 1),
            common=(0, 100),
        )

    def get_alignment_columns(self, front_end: FrontEnd) -> list[int]:
        """Return the indices of the feature columns that the alignment GMM uses.

        They are the first `align_cepstra` cepstra, the energy, their deltas and any pitch features.
        """
        static_dim = front_end.cepstra + front_end.energy
        return [
            column
            for column in range(front_end.feature_dim)
            if column >= static_dim * (front_end.derivatives + 1)
            or not self.align_cepstra <= column % static_dim < front_end.cepstra
        ]


@dataclass(frozen=True)
class Adaptation:
    relevance: float = 16.0

    def __post_init__(self) -> None:
        _require_range(self, relevance=(0, 1e6))


@dataclass(frozen=True)
class Scoring:
    measure: str = ""
    top: int = 5
    beam: float = 20.0

    def __post_init__(self) -> None:
        _require_range(self, top=(0, 16_384), beam=(0, 1e6))


@dataclass(frozen=True)
class Network:
    framework: Literal["", "3d-speaker", "wespeaker"] = ""
    sample_rate: int = 0
    window_seconds: float = 10.0
    speech_range_db: float = 40.0
    dither_db: float = 46.0

    def __post_init__(self) -> None:
        _require_range(
            self,
            sample_rate=(0, 192_000),
            window_seconds=(1, 60),
            speech_range_db=(1, 200),
            dither_db=(0, 200),
        )


@dataclass(frozen=True)
class BackendTraining:
    method: BackendMethod = "whiten"
    dimensions: int = 0
    shrinkage: float = 0.0

    def __post_init__(self) -> None:
        _require_range(self, dimensions=(0, 100_000), shrinkage=(0, 1))
        if self.dimensions and self.method not in ("lda", "plda"):
            raise InputError(f"dimensions applies to lda and plda, not to {self.method}")


@dataclass(frozen=True)
class Settings:
    """The contents of a settings file, with one field for each section."""

    front_end: FrontEnd = field(default_factory=FrontEnd)
    augmentation: Augmentation = field(default_factory=Augmentation)
    ubm: UbmTraining = field(default_factory=UbmTraining)
    hmm: HmmTraining = field(default_factory=HmmTraining)
    labels: LabelReading = field(default_factory=LabelReading)
    verify: OpdTraining = field(default_factory=OpdTraining)
    identify: OpdTraining = field(default_factory=OpdTraining)
    subspace: SubspaceTraining = field(default_factory=SubspaceTraining)
    adaptation: Adaptation = field(default_factory=Adaptation)
    scoring: Scoring = field(default_factory=Scoring)
    network: Network = field(default_factory=Network)
    backend: BackendTraining = field(default_factory=BackendTraining)


@dataclass(frozen=True)
class Costs:
    """The parameters of the detection cost function. The defaults are NIST's."""

    p_target: float = 0.01
    c_miss: float = 10.0
    c_fa: float = 1.0

    def __post_init__(self) -> None:
        _require_range(self, p_target=(1e-9, 1 - 1e-9), c_miss=(1e-9, 1e9), c_fa=(1e-9, 1e9))

    @property
    def bayes_threshold(self) -> float:
        return math.log((1 - self.p_target) * self.c_fa / (self.p_target * self.c_miss))


# For identification, p_target is the prior probability that the speaker is in the gallery.
IDENTIFY_COSTS = Costs(p_target=0.5, c_miss=1.0, c_fa=5.0)


@dataclass(frozen=True)
class CalibrationTraining:
    prior: float = 0.1
    regularisation: float = 0.1

    def __post_init__(self) -> None:
        _require_range(self, prior=(1e-6, 1 - 1e-6), regularisation=(1e-9, 1e9))


@dataclass(frozen=True)
class DurationTerm:
    """The change in a calibration's weights and offset per unit of log duration.

    Durations are clipped to the range from `min_seconds` to `max_seconds`.
    """

    weights: list[float]
    offset: float
    min_seconds: float
    max_seconds: float


@dataclass(frozen=True)
class CalibrationWeights:
    """The parameters of a trained linear calibration or fusion."""

    weights: list[float]
    offset: float
    # Keyed by the side of the trial: "model" or "segment".
    duration_terms: dict[str, DurationTerm] = field(default_factory=dict)
