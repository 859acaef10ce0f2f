import tempfile
from pathlib import Path

from hypothesis import HealthCheck, configuration, settings

# Examples are deterministic, and hypothesis writes no files to the working tree.
configuration.set_hypothesis_home_dir(Path(tempfile.gettempdir(), "speakerfuse-hypothesis"))
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
