"""Warnings about the conditions under which the confidences of ``fit`` are unreliable or low."""

import numpy as np

from mmpll.errors import format_truncated_list
from mmpll.estimator.annotations import build_membership
from mmpll.estimator.diagnostics import describe_weak_predictions
from mmpll.fitting.result import FitResult
from mmpll.fitting.samples import LabelledSamples


def collect_warnings(samples: LabelledSamples, result: FitResult) -> list[str]:
    """Return one message per condition that applies."""
    checks = _check_accuracy, _check_class_coverage, _check_identifiability
    return [message for check in checks if (message := check(samples, result))]


def _check_accuracy(samples: LabelledSamples, result: FitResult) -> str | None:
    warning = describe_weak_predictions(result.held_out_logits, samples.annotations)
    hint = f'Check that the rows belong to their {samples.noun}s, or try another backbone.'
    return warning and f'{warning} {hint}'


def _check_class_coverage(samples: LabelledSamples, result: FitResult) -> str | None:
    membership = build_membership(result.partition, int(result.partition.max()) + 1)
    partition_counts = ((membership @ samples.annotations.count_votes()) > 0).sum(axis=0)
    names = [samples.labels.classes[index] for index in np.flatnonzero(partition_counts == 1)]
    if not names:
        return None
    return (
        f'All {samples.noun}s of {format_truncated_list(names)} were held out together, so the '
        f'model that scored them had seen none, and their confidences are too low. Add '
        f'{samples.noun}s from other groups.'
    )


def _check_identifiability(samples: LabelledSamples, result: FitResult) -> str | None:
    labels, resolved = samples.labels, result.resolved
    if not resolved.unidentified_classes:
        return None
    class_groups = [
        format_truncated_list([labels.classes[index] for index in group], separator='|')
        for group in resolved.unidentified_classes
    ]
    images = [labels.images[row] for row in resolved.rows_to_verify]
    return (
        'Too few labels distinguish the classes within '
        f'{format_truncated_list(class_groups, separator="; ")}. Verify these {samples.noun}s '
        f'first, and give them as corrections: {format_truncated_list(images, 10)}. '
        'summary.json lists them under "verify".'
    )
