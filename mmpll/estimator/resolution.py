"""Infer each row's label and confidence from held-out predictions and annotations."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from mmpll.errors import InputError, format_truncated_list
from mmpll.estimator.annotations import Annotations
from mmpll.estimator.calibration import fit_calibration
from mmpll.estimator.diagnostics import describe_weak_predictions
from mmpll.estimator.identifiability import assess_identifiability, find_inseparable_classes
from mmpll.estimator.inputs import Supervision, parse_supervision
from mmpll.estimator.likelihood import AnnotationModel, LogitFunction, fit_annotation_model
from mmpll.estimator.scaling import fit_scale

_ROUND_COUNT, _LARGE_ROUND_COUNT, _LARGE_ELEMENTS = 25, 8, 10**6
# Classifiers such as random forests predict probabilities of exactly 0.
_MIN_INPUT_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False)
class ResolvedLabels:
    """The inferred labels of N rows over C classes.

    Attributes:
        labels: (N,) label of each row.
        confidence: (N,) probability that the label is the true class.
        probabilities: (N, C) probability of each class, given the annotations.
        classes: (C,) label of each column of ``probabilities``.
        annotators: The annotators' names.
        reliability: For each annotator, the estimated fraction of votes that list the true class.
        unidentified_classes: Each group of classes that the annotations do not distinguish.
        rows_to_verify: The indices of a few rows whose true labels would distinguish them.
        temperature: The divisor of the held-out logits that best predicts the annotations.
    """

    labels: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray
    classes: np.ndarray
    annotators: list[Hashable]
    reliability: np.ndarray
    unidentified_classes: list[np.ndarray]
    rows_to_verify: np.ndarray
    temperature: float

    def with_names(self, classes: np.ndarray, annotators: list[Hashable]) -> 'ResolvedLabels':
        """Return a copy in which these names replace the class ids and the annotator ids."""
        return replace(
            self,
            labels=classes[self.labels],
            classes=classes,
            annotators=annotators,
            unidentified_classes=[classes[group] for group in self.unidentified_classes],
        )


def resolve_labels(
    pred_probs: Any,
    y: Any = None,
    votes: Any = None,
    verified: Any = None,
    *,
    classes: Sequence[Any] | None = None,
) -> ResolvedLabels:
    """Infer the true labels from any model's held-out probabilities and the annotations.

    Args:
        pred_probs: (N, C) class probabilities. Each row must come from a model that was not
            trained on that row, such as the result of ``cross_val_predict``.
        y: Candidate sets or single labels, as for ``PartialLabelClassifier.fit``.
        votes: Each annotator's labels, as for ``PartialLabelClassifier.fit``.
        verified: (N,) mask of the rows whose ``y`` is certain.
        classes: The label of each column of ``pred_probs``. Defaults to a DataFrame's column
            names, or else to the sorted labels if there are C of them, or else to 0 to C − 1.

    Returns:
        The labels, their confidences, the class probabilities and the annotators' reliability.

    Raises:
        InputError: If an argument is invalid, or a label is not one of the classes.

    Example:
        >>> import mmpll
        >>> pred_probs = [[0.9, 0.1, 0.0], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]]
        >>> mmpll.resolve_labels(pred_probs, [{0, 1}, {1, 2}, {0, 2}]).labels.tolist()
        [0, 1, 2]
    """
    logits = np.log(_validate_probabilities(pred_probs) + _MIN_INPUT_PROBABILITY)
    supervision = parse_supervision(len(logits), y, votes, verified)
    names = _name_columns(pred_probs, classes, supervision, logits.shape[1])
    annotations = supervision.align_mask(names).to_annotations(names.tolist())
    if warning := describe_weak_predictions(logits, annotations):
        hint = f'Check that the columns of `pred_probs` are {format_truncated_list(names.tolist())}'
        warnings.warn(f'{warning} {hint}, or name them with `classes`.', stacklevel=2)
    resolved = resolve_annotations(logits, annotations)
    return resolved.with_names(names, supervision.annotators)


def resolve_annotations(
    logits: np.ndarray, annotations: Annotations, training_sets: np.ndarray | None = None
) -> ResolvedLabels:
    """Resolve labels, as class ids, from (N, C) held-out ``logits``.

    ``training_sets`` is the mask that the model was trained on, if it did not see the annotations.
    """
    sets = annotations.list_informative_sets() if training_sets is None else training_sets
    inseparable, scale = find_inseparable_classes(sparse.csr_array(sets)), 1.0

    def compute_logits(rows: np.ndarray) -> np.ndarray:
        values = scale * logits[rows].astype(np.float32)
        for group in inseparable:  # However a model splits such a group, it is guessing.
            values[:, group] = logsumexp(values[:, group], axis=1, keepdims=True, b=1 / len(group))
        return values

    def run_rounds(model: AnnotationModel) -> None:
        nonlocal scale
        for _ in range(_ROUND_COUNT if logits.size < _LARGE_ELEMENTS else _LARGE_ROUND_COUNT):
            scale = fit_scale(model, logits)
            model.update(compute_logits)

    model = fit_annotation_model(annotations, run_rounds, compute_logits)
    return finish_resolution(model, compute_logits, temperature=1 / scale)


def finish_resolution(
    model: AnnotationModel, compute_logits: LogitFunction, temperature: float
) -> ResolvedLabels:
    """Calibrate ``model.posterior`` in place, and select each row's label."""
    annotations, posterior = model.annotations, model.posterior
    identifiability = assess_identifiability(posterior, annotations)
    calibration = fit_calibration(model, compute_logits)
    is_verified, labels = annotations.is_verified, posterior.argmax(axis=1)
    for rows in annotations.iterate_chunks():
        values, top = posterior[rows], (np.arange(len(rows)), labels[rows])
        confidence = np.minimum(
            calibration.apply(values[top]), identifiability.max_confidence[rows]
        )
        values[top] = 0
        is_certain = is_verified[rows] & (np.diff(annotations.verified.indptr)[rows] == 1)
        confidence[is_certain] = 1
        values /= values.sum(axis=1, keepdims=True)
        values *= 1 - confidence[:, None]
        values[top] = confidence
        posterior[rows] = values
    if not model.can_overrule_anonymous_labels(compute_logits):
        _restrict_labels(labels, posterior, annotations)
    return ResolvedLabels(
        labels,
        posterior[np.arange(len(labels)), labels].astype(np.float64),
        posterior,
        np.arange(posterior.shape[1]),
        list(range(annotations.annotator_count)),
        1 - model.noise_rates[:-1],
        identifiability.class_groups,
        identifiability.rows_to_verify,
        temperature,
    )


def _restrict_labels(labels: np.ndarray, posterior: np.ndarray, annotations: Annotations) -> None:
    """Replace, in place, each label that is outside its row's anonymous set."""
    entries = np.flatnonzero(annotations.annotators == annotations.annotator_count)
    entries = entries[~annotations.is_verified[annotations.rows[entries]]]
    for chunk in annotations.iterate_chunks(entries):
        rows = annotations.rows[chunk]
        labels[rows] = np.where(annotations.sets[chunk].toarray(), posterior[rows], -1).argmax(
            axis=1
        )


def _validate_probabilities(pred_probs: Any) -> np.ndarray:
    try:
        values = np.asarray(pred_probs, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f'`pred_probs` must be a matrix of numbers: {error}') from error
    if values.ndim != 2 or values.shape[1] < 2 or not len(values):
        raise InputError(
            f'`pred_probs` must have one column for each of at least 2 classes, and at least one '
            f'row, but has the shape {values.shape}.'
        )
    is_valid = (values >= 0).all(axis=1) & (np.abs(values.sum(axis=1) - 1) < 0.05)
    if not is_valid.all():
        raise InputError(
            'Each row of `pred_probs` must contain probabilities that sum to 1, but these do not: '
            f'{format_truncated_list(np.flatnonzero(~is_valid).tolist())}. Apply softmax to logits.'
        )
    return values


def _name_columns(
    pred_probs: Any, classes: Sequence[Any] | None, supervision: Supervision, class_count: int
) -> np.ndarray:
    labels, indices = supervision.infer_classes(), np.arange(class_count)
    are_indices = set(labels.tolist()) <= set(indices.tolist())
    if classes is None:
        columns = list(getattr(pred_probs, 'columns', indices))
        has_names = columns != indices.tolist()
        if has_names and not (are_indices and isinstance(columns[0], str)):
            return np.array(columns)
        if len(labels) != class_count and not are_indices:
            raise InputError(
                f'`pred_probs` has {class_count:,} columns, but there are {len(labels):,} distinct '
                'labels. Name the columns with `classes`.'
            )
        return indices if are_indices else labels
    if len(set(classes)) != class_count or len(classes) != class_count:
        raise InputError(
            f'`classes` must name each of the {class_count:,} columns of `pred_probs` once, but '
            f'has {len(set(classes)):,} distinct names.'
        )
    return np.array(classes)
