"""A linear classifier with an optional hidden layer, whose output is log odds."""

from dataclasses import dataclass

import numpy as np

from speakerfuse.arrays import Bools, Floats
from speakerfuse.errors import InputError
from speakerfuse.numerics.evaluation.metrics import compute_softplus

_MAX_ITERATIONS = 150
_INITIAL_STD = 0.1


@dataclass(frozen=True)
class Perceptron:
    """The output layer takes the features and the hidden units. Each layer ends with its offset."""

    output_weights: Floats  # (n_features + n_hidden + 1,)
    hidden_weights: Floats  # (n_hidden, n_features + 1), or empty

    def compute_outputs(self, features: Floats) -> Floats:
        """Return the (n_trials,) outputs of (n_features, n_trials) `features`."""
        if len(self.hidden_weights):
            features = np.vstack([features, np.tanh(_apply_layer(self.hidden_weights, features))])
        return _apply_layer(self.output_weights, features)

    def accepts_features(self, n_features: int) -> bool:
        n_hidden = len(self.hidden_weights)
        return len(self.output_weights) == n_features + n_hidden + 1 and (
            not n_hidden or self.hidden_weights.shape[1] == n_features + 1
        )


def fit_perceptron(
    features: Floats,
    is_target: Bools,
    relative_weights: Floats,
    n_hidden: int,
    weight_decay: float,
) -> Perceptron:
    """Minimise the cross-entropy of equally weighted classes by L-BFGS, from a fixed seed.

    `relative_weights` weight the trials within each class. `weight_decay` applies to the weights of
    the standardised (n_features, n_trials) `features`.
    """
    from scipy.optimize import minimize  # slow to import

    if is_target.all() or not is_target.any():
        raise InputError("training requires both target and non-target trials")
    class_sums = np.bincount(is_target, relative_weights)[is_target.astype(int)]
    trial_weights = (relative_weights / class_sums / 2).astype(np.float32)
    means = features @ trial_weights
    centred = features - means[:, None]
    stds = np.sqrt(centred**2 @ trial_weights)
    stds[stds < 1e-6] = np.inf  # a constant feature gets zero weight
    inputs = np.vstack([centred / stds[:, None], np.ones(len(is_target))], dtype=np.float32)
    signs = np.where(is_target, -1, 1).astype(np.float32)

    def split_parameters(parameters: Floats) -> tuple[Floats, Floats]:
        """Return the hidden units' output weights, and the linear row then the hidden rows."""
        parameters = parameters.astype(np.float32)
        return parameters[:n_hidden], parameters[n_hidden:].reshape(n_hidden + 1, -1)

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        unit_weights, rows = split_parameters(parameters)
        sums = rows @ inputs
        units = np.tanh(sums[1:])
        losses = compute_softplus(signs * (sums[0] + unit_weights @ units))
        errors = -np.expm1(-losses) * signs * trial_weights
        sum_errors = np.vstack([errors, unit_weights[:, None] * (1 - units**2) * errors])
        gradient = np.append(units @ errors, sum_errors @ inputs.T)
        penalty = weight_decay * parameters @ parameters / 2
        return float(trial_weights @ losses + penalty), gradient + weight_decay * parameters

    n_parameters = n_hidden + (n_hidden + 1) * len(inputs)
    initial = np.random.default_rng(0).normal(0, _INITIAL_STD, n_parameters)
    options = {"maxiter": _MAX_ITERATIONS}
    result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options=options)
    unit_weights, rows = split_parameters(result.x)
    slopes = rows[:, :-1] / stds
    offsets = rows[:, -1] - slopes @ means
    return Perceptron(
        np.r_[slopes[0], unit_weights, offsets[0]], np.column_stack([slopes[1:], offsets[1:]])
    )


def _apply_layer(weights: Floats, inputs: Floats) -> Floats:
    outputs: Floats = weights[..., :-1] @ inputs + weights[..., -1:]
    return outputs
