"""Model sizes as a function of the amount of speech."""

import math

from speakerfuse.corpora.utterance import FRAME_SECONDS
from speakerfuse.settings import HmmTraining, OpdTraining

_FRAMES_PER_UBM_GAUSSIAN = 800
_FRAMES_PER_HMM_UNIT = 2000
_FRAMES_PER_OPD_GAUSSIAN = 50


def format_scaled_settings(
    background_seconds: float, min_model_seconds: float, n_impostors: int
) -> str:
    """Return the text of a settings file with model sizes scaled to the amount of speech.

    `min_model_seconds` is the speech duration of the smallest model or background speaker, and
    `n_impostors` is the number of background speakers of the less frequent sex.
    """
    n_frames = background_seconds / FRAME_SECONDS
    min_model_frames = min_model_seconds / FRAME_SECONDS
    n_selected_impostors = min(n_impostors // 3, OpdTraining.close)
    return f"""\
# Sizes that suit the amount of speech.
# You can edit this; conf/gmm.toml explains every setting.

[ubm]
components = {_floor_power_of_two(n_frames / _FRAMES_PER_UBM_GAUSSIAN, 16, 1024)}

[hmm]
classes = {min(max(int(n_frames / _FRAMES_PER_HMM_UNIT), 4), HmmTraining.classes)}

[verify]
components = {_floor_power_of_two(min_model_frames / _FRAMES_PER_OPD_GAUSSIAN, 1, 64)}
cross_validate = true
entries = "share"
secondary = "linear"
secondary_components = 1
shrinkage = 0.3
close = {n_selected_impostors}
far = {n_selected_impostors}"""


def _floor_power_of_two(value: float, minimum: int, maximum: int) -> int:
    """Clip `value` to [`minimum`, `maximum`] and round it down to a power of two."""
    return 1 << int(math.log2(min(max(value, minimum), maximum)))
