"""What the estimator and the engine both return to ``fit``, and each sample's status."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from mmpll.analysis.report.results import STATUSES
from mmpll.estimator.annotations import Annotations
from mmpll.estimator.resolution import ResolvedLabels

_SETTLED_CONFIDENCE = 0.9


@dataclass(frozen=True)
class FitResult:
    """The outcome of training on N samples.

    Attributes:
        held_out_logits: (N, C) logits of each sample, from a model that held it out.
        resolved: The posterior of each sample's class, and the annotators' reliability.
        epochs: The number of epochs of the exported model.
        selected_by: The metric that selected ``epochs``, or None if they were fixed.
        history: The metrics of each epoch.
        partition: (N,) ids. Samples with one id were held out together.
    """

    held_out_logits: np.ndarray
    resolved: ResolvedLabels
    epochs: int
    selected_by: str | None
    history: list[dict[str, float]]
    partition: np.ndarray


class Decisions(NamedTuple):
    """The (N,) columns of ``labels.csv`` and ``review.csv``, which ``docs/fit.md`` describes."""

    label: np.ndarray
    confidence: np.ndarray
    normalized_entropy: np.ndarray
    status: np.ndarray
    alternative: np.ndarray
    alternative_confidence: np.ndarray


def decide_labels(
    posterior: np.ndarray, candidates: np.ndarray, annotations: Annotations
) -> Decisions:
    """Select each sample's label, alternative and status. Only votes can be overruled.

    Args:
        posterior: (N, C) class probabilities.
        candidates: (N, C) candidate mask.
        annotations: The samples' annotations.

    Returns:
        The decisions, with ``status`` as indices into ``STATUSES``.
    """
    voted_rows = annotations.rows[annotations.annotators < annotations.annotator_count]
    is_voted = np.isin(np.arange(len(posterior)), voted_rows)
    chunks = (
        _decide_chunk(posterior[rows], candidates[rows], is_voted[rows])
        for rows in annotations.iterate_chunks()
    )
    return Decisions(*map(np.concatenate, zip(*chunks, strict=True)))


def _decide_chunk(posterior: np.ndarray, candidates: np.ndarray, is_voted: np.ndarray) -> Decisions:
    rows, inside = np.arange(len(posterior)), (posterior + 1e-30) * candidates
    is_outside, best_candidate = inside.sum(axis=1) < 0.5, inside.argmax(axis=1)
    label = np.where(is_voted & is_outside, posterior.argmax(axis=1), best_candidate)
    confidence = posterior[rows, label]
    entropy = entr(inside / inside.sum(axis=1, keepdims=True)).sum(axis=1)
    entropy /= np.log(candidates.sum(axis=1).clip(min=2))
    status = np.select(
        [is_outside, confidence < _SETTLED_CONFIDENCE],
        [STATUSES.index('outside'), STATUSES.index('ambiguous')],
        STATUSES.index('settled'),
    )
    posterior[rows, label] = -1
    other = np.where(label == best_candidate, posterior.argmax(axis=1), best_candidate)
    return Decisions(label, confidence, entropy.clip(0, 1), status, other, posterior[rows, other])
