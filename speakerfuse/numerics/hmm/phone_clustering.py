"""Agglomerative clustering of phones by their confusion rates."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Floats, Ints


@dataclass(frozen=True)
class PhoneClustering:
    """The sequence of merges that clusters labelled phones into classes."""

    phones: list[str]
    confusions: Ints  # (n_phones, n_phones) frames labelled as the row, recognised as the column
    merges: Ints  # (n_merges, 2) in order; each class is identified by its first phone's index
    merge_rates: Floats  # (n_merges,)

    @property
    def frame_accuracy(self) -> float:
        return float(self.confusions.trace() / max(self.confusions.sum(), 1))

    @property
    def phone_class_indices(self) -> Ints:
        representatives = np.arange(len(self.phones))
        for target, source in self.merges:
            representatives[representatives == source] = target
        return np.unique(representatives, return_inverse=True)[1]

    @property
    def class_names(self) -> list[str]:
        phones, classes = np.array(self.phones, object), self.phone_class_indices
        return [
            "+".join(phones[classes == class_index]) for class_index in range(classes.max() + 1)
        ]

    def list_merged_names(self) -> list[tuple[str, str]]:
        """Return the names of the two classes of each merge, as they were before that merge."""
        members, names, pairs = [[phone] for phone in self.phones], list(self.phones), []
        for target, source in self.merges:
            pairs.append((names[target], names[source]))
            members[target] += members[source]
            names[target] = "+".join(sorted(members[target]))
        return pairs


def cluster_phones(phones: list[str], confusions: Ints, n_classes: int) -> PhoneClustering:
    """Merge the pair with the highest mean mutual confusion rate until `n_classes` remain."""
    counts = confusions.astype(float)
    is_candidate = np.triu(np.ones(counts.shape, bool), 1)
    merges, merge_rates = [], []
    for _ in range(len(phones) - n_classes):
        rates = counts / counts.sum(axis=1, keepdims=True).clip(1)
        mutual_rates = np.where(is_candidate, (rates + rates.T) / 2, -1)
        target, source = np.unravel_index(mutual_rates.argmax(), mutual_rates.shape)
        merges.append((target, source))
        merge_rates.append(mutual_rates[target, source])
        counts[target] += counts[source]
        counts[:, target] += counts[:, source]
        counts[source] = counts[:, source] = 0
        is_candidate[source] = is_candidate[:, source] = False
    return PhoneClustering(
        phones, confusions, np.array(merges, int).reshape(-1, 2), np.array(merge_rates)
    )
