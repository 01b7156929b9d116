"""Calibration of class probabilities by temperature scaling (Guo et al. 2017), anchored to the class prior.

With `prior` the training prevalence and `trained_prior` the prior that the loss made the network learn:

    calibrated logits = log(prior) + (logits - log(trained_prior)) / temperature + offsets

The second term is the network's evidence. Without evidence the probabilities equal the training prevalence.
For classes of equal size the formula is plain temperature scaling.
"""

import numpy as np
from jaxtyping import Float, Int

from cnn_jax.specs import Calibration

MAX_FIT_VALUES = 1 << 20  # logits. A larger validation split is subsampled
MIN_FIT_EXAMPLES = 4096
LOG_TEMPERATURE_BOUNDS = (-3.0, 5.0)
# Standard deviations of the Gaussian priors, which keep a small validation split from overfitting.
LOG_TEMPERATURE_STD = 1.5
OFFSET_STD = 1.0
MIN_WEIGHTED_CLASS_SIZE = 5  # examples, from which a rare class gets its full decision weight
RARE_CLASS_FRACTION = 0.5  # of the largest class's size


def is_rare_class(class_sizes: np.ndarray) -> np.ndarray:
    return (class_sizes > 0) & (class_sizes < RARE_CLASS_FRACTION * class_sizes.max(initial=0))


def compute_decision_weights(class_sizes: np.ndarray, class_weights: tuple[float, ...]) -> tuple[float, ...]:
    """Return the class weights, reduced to 1 for a class of one example, which may be a mistyped label."""
    if not class_weights:
        return ()
    reliability = np.clip((class_sizes - 1) / (MIN_WEIGHTED_CLASS_SIZE - 1), 0, 1)
    weights = np.array(class_weights) ** reliability
    return tuple(weights.tolist()) if (weights != 1).any() else ()


def create_calibration(
    class_sizes: np.ndarray,
    class_weights: tuple[float, ...] = (),
    temperature: float = 1.0,
    offsets: np.ndarray | float = 0.0,
) -> Calibration:
    """Build a calibration. The defaults only undo logit adjustment.

    Args:
        class_sizes: the number of training examples of each class.
        class_weights: the factor by which training raised each class's prior. Empty if it raised none.
        temperature: the divisor of the network's evidence.
        offsets: an additive correction of each class's calibrated logit.
    """
    log_prior, log_trained_prior = _compute_log_priors(class_sizes, class_weights)
    bias = log_prior - log_trained_prior / temperature + offsets
    bias = np.round(bias - bias.mean(), 6)
    decision_weights = compute_decision_weights(class_sizes, class_weights)
    return Calibration(round(temperature, 6), tuple(bias.tolist()) if bias.any() else (), decision_weights)


def fit_calibration(
    logits: Float[np.ndarray, "n classes"],
    targets: Int[np.ndarray, " n"],
    class_sizes: np.ndarray,
    class_weights: tuple[float, ...] = (),
    match_prevalence: bool = True,
) -> Calibration:
    """Fit the temperature to validation `logits`, and with rare classes also an offset for each class.

    The offsets correct two biases: label smoothing raises a rare class's probability, and a network that
    memorises a rare class learns only a part of the logit adjustment. With `match_prevalence`, examples are
    weighted to the training prevalence, since a source's own validation split may have another.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    class_count = len(class_sizes)
    sample_size = max(MAX_FIT_VALUES // class_count, MIN_FIT_EXAMPLES)
    rows = np.sort(np.random.default_rng(0).permutation(len(targets))[:sample_size])
    targets = targets[rows]
    log_prior, log_trained_prior = _compute_log_priors(class_sizes, class_weights)
    evidence = logits[rows].astype(np.float64) - log_trained_prior
    evidence -= evidence.mean(1, keepdims=True)

    prior = np.exp(log_prior)
    example_weights = np.ones(len(targets))
    if match_prevalence:
        example_weights = prior[targets] / np.bincount(targets)[targets]
    example_weights *= example_weights.sum() / np.square(example_weights).sum()  # effective sample size
    # One pseudo-example's smoothing (Platt 1999): a split without errors does not imply certainty.
    smoothing = 1 / (example_weights.sum() + 1)
    soft_targets = np.tile(smoothing * prior, (len(targets), 1))
    soft_targets[np.arange(len(targets)), targets] += 1 - smoothing
    # The offset of a class that is absent from validation cannot be estimated.
    has_offset = np.isin(np.arange(class_count), targets) & is_rare_class(class_sizes).any()
    has_offset &= has_offset.sum() > 1

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_temperature = parameters[0]
        offsets = parameters[1:] * has_offset
        scaled_evidence = evidence * np.exp(-log_temperature)
        log_probabilities = log_softmax(log_prior + scaled_evidence + offsets, axis=1)
        loss = -example_weights @ (soft_targets * log_probabilities).sum(1)
        loss += (log_temperature / LOG_TEMPERATURE_STD) ** 2 / 2 + (offsets @ offsets) / OFFSET_STD**2 / 2

        logit_gradient = example_weights[:, None] * (np.exp(log_probabilities) - soft_targets)
        temperature_gradient = log_temperature / LOG_TEMPERATURE_STD**2
        temperature_gradient -= np.vdot(logit_gradient, scaled_evidence)
        offset_gradient = (logit_gradient.sum(0) + offsets / OFFSET_STD**2) * has_offset
        return loss, np.r_[temperature_gradient, offset_gradient]

    bounds = [LOG_TEMPERATURE_BOUNDS, *[(None, None)] * class_count]
    solution = minimize(compute_loss, np.zeros(1 + class_count), jac=True, method="L-BFGS-B", bounds=bounds).x
    return create_calibration(class_sizes, class_weights, float(np.exp(solution[0])), solution[1:])


def fit_temperature(logits: Float[np.ndarray, "n classes"], targets: Int[np.ndarray, " n"]) -> Calibration:
    """Fit plain temperature scaling, which keeps the order of each example's logits."""
    if not len(targets):
        return Calibration()
    return fit_calibration(logits, targets, np.ones(logits.shape[1]), match_prevalence=False)


def _compute_log_priors(
    class_sizes: np.ndarray, class_weights: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logs of the training prevalence, and of the prior after logit adjustment."""
    sizes = np.maximum(class_sizes, 0.5)  # a class may be declared and have no training example
    weighted_sizes = sizes * (class_weights or 1)
    return np.log(sizes / sizes.sum()), np.log(weighted_sizes / weighted_sizes.sum())
