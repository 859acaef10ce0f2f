"""Coverage of the 95 % confidence intervals, on simulated scores with known speaker effects.

Usage: python -m benchmarks.coverage [RUNS]
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from speakerfuse.settings import Costs
from speakerfuse.stages.evaluate import Resampling, compare_systems
from speakerfuse.trials import Key, Scores, Trials


@dataclass(frozen=True)
class Population:
    """A model of normal, unit-variance target and non-target scores, whose metrics are known."""

    n_speakers: int
    n_tests_per_speaker: int  # each test is scored against every speaker
    speaker_variance_fraction: float
    d_prime: float  # the distance between the target and non-target means

    @cached_property
    def true_metrics(self) -> dict[str, float]:
        d, threshold = self.d_prime, Costs().bayes_threshold
        dcf = ndtr(threshold / d - d / 2) + np.exp(threshold) * ndtr(-threshold / d - d / 2)
        target_llrs = d * ndtri((np.arange(100_000) + 0.5) / 100_000) + d * d / 2
        cllr = np.logaddexp(0, -target_llrs).mean() / np.log(2)
        return {"eer": ndtr(-d / 2), "min_dcf": dcf, "act_dcf": dcf, "cllr": cllr}

    def simulate_trials(
        self, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (speaker_pairs, is_target, llrs) of one simulated experiment with two systems.

        The shapes are (2, n_trials), (n_trials,) and (2, n_trials).
        """
        n = self.n_speakers
        speaker_pairs = np.repeat(
            np.indices((n, n)).reshape(2, -1), self.n_tests_per_speaker, axis=1
        )
        model_speakers, test_speakers = speaker_pairs
        is_target = model_speakers == test_speakers
        target_effects, model_effects, test_effects = rng.normal(size=(3, n))
        pair_effects = rng.normal(size=(n, n))[speaker_pairs.min(axis=0), speaker_pairs.max(axis=0)]
        impostor_effects = (
            model_effects[model_speakers] + test_effects[test_speakers] + pair_effects
        ) / np.sqrt(3)
        effects = np.sqrt(self.speaker_variance_fraction) * np.where(
            is_target, target_effects[model_speakers], impostor_effects
        )
        noise = rng.normal(0, np.sqrt(1 - self.speaker_variance_fraction), (2, len(effects)))
        llrs = self.d_prime * (effects + noise + self.d_prime * (is_target - 0.5))
        return speaker_pairs, is_target, llrs


def estimate_coverage(
    population: Population, n_runs: int, n_resamples: int = 1000
) -> dict[str, float]:
    """Return, by metric, the fraction of `n_runs` whose interval contains the true value.

    The key "difference" is for the EER difference of two equally accurate systems.
    """
    rng, is_covered = np.random.default_rng(0), defaultdict(list)
    for _ in range(n_runs):
        speaker_pairs, is_target, llrs = population.simulate_trials(rng)
        n_trials = len(is_target)
        segment_ids = list(map(str, range(n_trials)))
        trials = Trials(["m"], segment_ids, np.zeros(n_trials, int), np.arange(n_trials))
        systems = [("", Scores(trials, system_llrs)) for system_llrs in llrs]
        resampling = Resampling(speaker_pairs, n_resamples)
        evaluations = compare_systems(systems, Key(trials, is_target), resampling=resampling)
        baseline, alternative = evaluations[""]
        for metric, (_, low, high) in baseline.intervals.items():
            is_covered[metric].append(low <= population.true_metrics[metric] <= high)
        eer_difference = alternative.differences["eer"]
        is_covered["difference"].append(eer_difference.low <= 0 <= eer_difference.high)
    return {metric: float(np.mean(flags)) for metric, flags in is_covered.items()}


def main(n_runs: int) -> None:
    print("speakers, speaker variance fraction, EER %, and coverage %")
    for n_speakers in (10, 20, 40, 80):
        for variance_fraction, d_prime in (
            (0.2, 3.3),
            (0.5, 2.5),
            (0.5, 3.3),
            (0.5, 4.1),
            (0.8, 3.3),
        ):
            population = Population(n_speakers, 10, variance_fraction, d_prime)
            coverage_rates = estimate_coverage(population, n_runs)
            print(
                n_speakers,
                variance_fraction,
                f"{100 * population.true_metrics['eer']:4.1f}",
                *(f"{metric} {100 * rate:5.1f}" for metric, rate in coverage_rates.items()),
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
