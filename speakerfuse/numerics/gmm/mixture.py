"""A Gaussian mixture with diagonal covariances, and the coefficients of its log-densities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speakerfuse.arrays import Floats, Ints, copy_aligned

_PANEL_COLUMNS = 16
MIN_LOG_DENSITY = np.float32(-1e38)  # below the log-density of any frame that an archive can hold


@dataclass(frozen=True)
class Mixture:
    weights: Floats  # (n_components,)
    means: Floats  # (n_components, feature_dim)
    variances: Floats  # (n_components, feature_dim)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @cached_property
    def centre(self) -> Floats:
        """The (feature_dim,) mean, subtracted from frames so that an offset costs no precision."""
        return (self.weights @ self.means).astype(np.float32)

    @cached_property
    def peak_log_densities(self) -> Floats:
        """The (n_components,) weighted log-density of each Gaussian at its mean."""
        log_densities: Floats = (
            np.log(self.weights) - np.log(2 * np.pi * self.variances).sum(axis=1) / 2
        )
        return log_densities

    @cached_property
    def coefficients(self) -> Floats:
        """The (n_components, width) matrix C for which `expanded @ C.T` gives log-densities."""
        means, precisions = self.means - self.centre, 1 / self.variances
        constants = self.peak_log_densities - (means * means * precisions).sum(axis=1) / 2
        terms = np.column_stack([constants, means * precisions, -precisions / 2])
        return np.pad(terms, [(0, 0), (0, 1)]).astype(np.float32)

    @cached_property
    def panels(self) -> tuple[Floats, Ints]:
        """The coefficients packed as (n_panels, width - 1, 16), and each column's component index.

        Both children of a split are often among a frame's top components, so they are assigned to
        different SIMD elements.
        """
        n_panels = -(-self.n_components // _PANEL_COLUMNS)
        component_order = np.argsort(np.arange(self.n_components) % n_panels, kind="stable")
        columns = np.zeros((n_panels * _PANEL_COLUMNS, self.coefficients.shape[1] - 1), np.float32)
        columns[:, 0] = MIN_LOG_DENSITY
        columns[: len(component_order)] = self.coefficients[component_order, :-1]
        panels = columns.reshape(n_panels, _PANEL_COLUMNS, -1).transpose(0, 2, 1)
        return copy_aligned(panels), component_order.astype(np.uint32)
