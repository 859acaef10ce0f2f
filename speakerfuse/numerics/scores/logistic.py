"""Prior-weighted logistic regression, whose output is a log-likelihood ratio."""

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError
from speakerfuse.numerics.evaluation.metrics import compute_softplus

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-14


def fit_logistic_regression(
    features: Floats,
    is_target: Bools,
    prior: float,
    regularisation: float,
    relative_weights: Floats | None = None,
) -> tuple[Floats, float]:
    """Return the weights and offset fitted to (n_features, n_trials) `features`.

    Newton's method minimises the cross-entropy at `prior`, divided by the prior's entropy, plus an
    L2 penalty on the standardised features' weights that decreases with the number of trials.
    `relative_weights` weight the trials within each class.
    """
    n_targets = int(np.count_nonzero(is_target))
    if not 0 < n_targets < len(is_target):
        raise InputError("training requires both target and non-target trials")
    trial_weights = np.ones(len(is_target)) if relative_weights is None else relative_weights
    class_sums = trial_weights[is_target].sum(), trial_weights[~is_target].sum()
    trial_weights = trial_weights / np.where(is_target, *class_sums)
    means = features @ trial_weights / 2
    design_matrix = np.vstack([features - means[:, None], np.ones(len(trial_weights))])
    scales = np.ptp(features, axis=1)
    scales[scales == 0] = np.inf  # a constant feature gets zero weight
    design_matrix[:-1] /= scales[:, None]  # scaled in two steps, or the squares could underflow
    stds = np.sqrt(design_matrix[:-1] ** 2 @ trial_weights / 2).clip(1e-30)
    design_matrix[:-1] /= stds[:, None]
    scales *= stds

    prior_log_odds = np.log(prior / (1 - prior))
    prior_entropy = -prior * np.log(prior) - (1 - prior) * np.log1p(-prior)
    trial_weights *= np.where(is_target, prior, 1 - prior) / prior_entropy
    n_effective = 4 * n_targets * (1 - n_targets / len(is_target))
    penalties = np.r_[np.full(len(features), regularisation / n_effective), 0]
    signs = np.where(is_target, -1.0, 1.0)

    def compute_objective(weights: Floats) -> tuple[float, Floats]:
        trial_losses = compute_softplus(signs * (weights @ design_matrix + prior_log_odds))
        return float(trial_weights @ trial_losses + penalties @ weights**2 / 2), trial_losses

    weights = np.zeros(len(design_matrix))
    loss, trial_losses = compute_objective(weights)
    for _ in range(_MAX_ITERATIONS):
        error_posteriors = -np.expm1(-trial_losses)  # the posterior of the incorrect class
        gradient = design_matrix @ (trial_weights * signs * error_posteriors) + penalties * weights
        hessian = design_matrix * (
            trial_weights * error_posteriors * (1 - error_posteriors)
        ) @ design_matrix.T + np.diag(penalties)
        step = np.linalg.lstsq(hessian, gradient)[0]
        while (candidate := compute_objective(weights - step))[
            0
        ] > loss and gradient @ step > _TOLERANCE:
            step /= 2
        weights, (loss, trial_losses) = weights - step, candidate
        if gradient @ step <= _TOLERANCE:
            break
    slopes = weights[:-1] / scales
    return slopes, float(weights[-1] - slopes @ means)
