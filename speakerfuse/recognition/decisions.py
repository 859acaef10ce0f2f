"""The rule that turns an LLR into a decision, and the reasons for making none."""

from dataclasses import dataclass

from speakerfuse.recognition.llrs import Doubt
from speakerfuse.recognition.results import Decision


@dataclass(frozen=True)
class DecisionRule:
    threshold: float
    bounds: tuple[float, float]
    # The LLR that favours neither decision. It is above 0 for the best of many speakers.
    neutral_llr: float = 0.0

    def bound_llr(self, llr: float) -> float:
        return min(max(llr, self.bounds[0]), self.bounds[1])

    def decide_trial(
        self, llr: float, unchecked_llr: float, doubt: Doubt, names: tuple[str, str]
    ) -> tuple[Decision, str | None]:
        """Return the decision, and the reason if it is inconclusive.

        A decision needs both the threshold and the evidence on its side.
        """
        flags = Doubt.ENROLMENT_MISMATCH, Doubt.TEST_MISMATCH
        if mismatched := [name for name, flag in zip(names, flags, strict=True) if flag in doubt]:
            return "inconclusive", (
                f"{' and '.join(mismatched)}: mismatched with the cohort in channel, noise or "
                f"pitch. Give a cohort recorded under the same conditions. {NETWORK_HINT}"
            )
        llr, (min_llr, max_llr) = self.bound_llr(llr), self.bounds
        acceptance_llr = max(self.threshold, self.neutral_llr)
        if self.threshold >= llr >= max_llr or self.threshold < llr <= min_llr:
            return "inconclusive", (
                f"The threshold {self.threshold:.2f} is beyond what the calibration's data "
                f"supports ({min_llr:.2f} to {max_llr:.2f}). Calibrate on more speakers, or "
                "change the prior or costs."
            )
        if llr > acceptance_llr:
            return "same", None
        if Doubt.UNCONFIRMED in doubt and unchecked_llr > acceptance_llr:
            return "inconclusive", (
                "The recordings match, but the channel check does not confirm it: a channel that "
                f"they share, and that the cohort lacks, could explain the match. {NETWORK_HINT}"
            )
        if max(llr, unchecked_llr) < self.neutral_llr and llr <= self.threshold:
            return "different", None
        hypothesis = "different speakers" if llr < 0 else "one speaker"
        return "inconclusive", (
            f"The evidence favours {hypothesis}, but too weakly for this prior and these costs. "
            "Longer recordings give stronger evidence."
        )


NETWORK_HINT = (
    "The pretrained network needs no cohort: run `speakerfuse download`, then use the system "
    "campplus, with a new gallery."
)
