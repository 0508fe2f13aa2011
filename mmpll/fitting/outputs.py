"""Write the result files of ``fit``, which ``docs/fit.md`` describes."""

import json
from typing import Any

import cv2
import mmcv
import numpy as np

from mmpll.analysis.report.results import GALLERY_SIZE, STATUSES
from mmpll.errors import InputError
from mmpll.fitting.annotations import format_vote_counts, list_annotators
from mmpll.fitting.holdout import compute_candidate_scores
from mmpll.fitting.result import Decisions, FitResult, decide_labels
from mmpll.fitting.samples import LabelledSamples
from mmpll.labels import write_csv
from mmpll.ownership import write_output
from mmpll.runs import RunDirectory

_THUMBNAIL_SIZE = 192


def write_results(
    run: RunDirectory, samples: LabelledSamples, result: FitResult, context: dict[str, Any]
) -> dict[str, float]:
    """Write the label tables, the thumbnails, ``summary.json`` and ``metrics.json``.

    Args:
        run: The output directory.
        samples: The training samples.
        result: The outcome of training.
        context: Additional entries for ``summary.json``.

    Returns:
        The content of ``metrics.json``, in percent.
    """
    decisions = decide_labels(result.resolved.probabilities, samples.mask, samples.annotations)
    review_order = _write_label_tables(run, samples, decisions)
    if not samples.labels.by_index:
        _write_thumbnails(run, samples, review_order[:GALLERY_SIZE])
    return _write_metrics(run, samples, result, decisions, context)


def _write_label_tables(
    run: RunDirectory, samples: LabelledSamples, decisions: Decisions
) -> np.ndarray:
    """Write ``labels.csv`` and ``review.csv``, and return the sample ids in review order."""
    labels = samples.labels
    columns: dict[str, list[Any]] = {
        'image': labels.images,
        'label': [labels.classes[label] for label in decisions.label],
        'confidence': _round_values(decisions.confidence),
        'candidates': samples.cells,
        'normalized_entropy': _round_values(decisions.normalized_entropy),
        'status': [STATUSES[status] for status in decisions.status],
    }
    with write_output(run.labels, 'run', skip_conflict=True) as temporary_path:
        write_csv(temporary_path, list(columns), zip(*columns.values(), strict=True))

    del columns['normalized_entropy']
    columns['alternative'] = [labels.classes[label] for label in decisions.alternative]
    columns['alternative_confidence'] = _round_values(decisions.alternative_confidence)
    if samples.annotations.annotator_count:
        columns['votes'] = format_vote_counts(samples.annotations, labels.classes)
    columns['correction'] = [''] * len(labels)
    # A sample whose votes are overruled is sorted by the probability of its best candidate.
    is_candidate = samples.mask[np.arange(len(labels)), decisions.label]
    sort_keys = np.where(is_candidate, decisions.confidence, decisions.alternative_confidence)
    order = sort_keys.argsort(kind='stable')
    rows = ([column[index] for column in columns.values()] for index in order)
    with write_output(run.review, 'run', skip_conflict=True) as temporary_path:
        write_csv(temporary_path, list(columns), rows)
    return order


def _write_thumbnails(run: RunDirectory, samples: LabelledSamples, sample_ids: np.ndarray) -> None:
    for review_index, sample_id in enumerate(sample_ids):
        try:
            image = samples.read_image(sample_id, _THUMBNAIL_SIZE)
        except InputError:  # With `features`, the image files are optional.
            continue
        factor = min(1, _THUMBNAIL_SIZE / max(image.shape[:2]))
        size = tuple(max(1, round(side * factor)) for side in image.shape[1::-1])
        thumbnail = mmcv.imresize(image, size, interpolation='area')
        with write_output(run.get_thumbnail(review_index), 'run', skip_conflict=True) as path:
            path.write_bytes(cv2.imencode('.jpg', thumbnail)[1].tobytes())


def _write_metrics(
    run: RunDirectory,
    samples: LabelledSamples,
    result: FitResult,
    decisions: Decisions,
    context: dict[str, Any],
) -> dict[str, float]:
    labels, class_count = samples.labels, len(samples.labels.classes)
    is_covered, approximated = compute_candidate_scores(
        result.held_out_logits, samples.plurality_mask
    )
    is_scored = samples.is_informative
    fractions = {
        'holdout/covering_rate': is_covered[is_scored].mean(),
        'holdout/approximated_accuracy': approximated[is_scored].mean(),
        'labels/expected_accuracy': decisions.confidence.mean(),
        **{
            f'labels/{name}': (decisions.status == index).mean()
            for index, name in enumerate(STATUSES)
        },
    }
    metrics = {name: round(100 * float(fraction), 4) for name, fraction in fractions.items()}
    selected = result.history[result.epochs - 1]
    if 'accuracy' in selected:
        metrics['validation/accuracy'] = round(selected['accuracy'], 4)

    counts = np.bincount(decisions.label, is_scored, minlength=class_count)
    hits = np.bincount(decisions.label, is_covered * is_scored, minlength=class_count)
    summary = {
        'classes': labels.classes,
        'noun': samples.noun,
        'selected_epoch': result.epochs,
        'selected_by': result.selected_by,
        'history': result.history,
        'class_covering_rate': [
            100 * hit / count if count else None for hit, count in zip(hits, counts, strict=True)
        ],
        'annotators': _describe_annotators(samples, result.resolved.reliability),
        'verify': [labels.images[row] for row in result.resolved.rows_to_verify],
        **context,
    }
    for path, content in [(run.summary, summary), (run.metrics, metrics)]:
        with write_output(path, 'run', skip_conflict=True) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent=2) + '\n')
    return metrics


def _describe_annotators(samples: LabelledSamples, reliability: np.ndarray) -> list[dict[str, Any]]:
    names = list_annotators(samples.labels)
    counts = np.bincount(samples.annotations.annotators, minlength=len(names))[: len(names)]
    return [
        {'name': name, 'answers': count, 'reliability': 100 * fraction}
        for name, count, fraction in zip(names, counts.tolist(), reliability.tolist(), strict=True)
    ]


def _round_values(values: np.ndarray) -> list[float]:
    return values.astype(float).round(4).tolist()
