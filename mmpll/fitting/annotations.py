"""Convert a label file's candidate sets, votes and corrections to the estimator's annotations."""

from collections import Counter

import numpy as np
from scipy import sparse

from mmpll.errors import format_truncated_list
from mmpll.estimator.annotations import Annotations, assign_row_ids
from mmpll.labels import Labels, Votes, bits, format_candidates_cell

_MAX_NAMES_PER_VOTE = 5


def list_annotators(labels: Labels) -> list[str]:
    """Return the annotators' sorted names, including those who voted only on corrected samples."""
    sources = filter(None, [labels.votes, labels.replaced_votes])
    return sorted({name for votes in sources for name in votes.annotators})


def build_annotations(labels: Labels) -> Annotations:
    """Return the annotations, with corrections as verified labels beside what they replaced."""
    annotators, class_count = list_annotators(labels), len(labels.classes)
    parts = [
        _convert_votes(votes, annotators, class_count)
        for votes in (labels.votes, labels.replaced_votes)
        if votes
    ]
    is_corrected = np.isin(np.arange(len(labels)), labels.corrected)
    sets = labels.sets.copy()
    sets[is_corrected] = 0 if labels.replaced_sets is None else labels.replaced_sets[is_corrected]
    is_anonymous = bits.sizes(sets) < class_count
    for voted_rows, _, _ in parts:
        is_anonymous[voted_rows] = False
    rows = np.flatnonzero(is_anonymous)
    parts.append((rows, np.full(len(rows), len(annotators)), _to_matrix(sets[rows], class_count)))
    row_ids, annotator_ids, matrices = zip(*parts, strict=True)
    return Annotations.create(
        np.concatenate(row_ids),
        np.concatenate(annotator_ids),
        sparse.vstack(matrices, format='csr'),
        _to_matrix(labels.sets * is_corrected[:, None], class_count),
        len(annotators),
    )


def format_vote_counts(annotations: Annotations, classes: list[str]) -> list[str]:
    """Return each sample's votes as text, such as 'fox (2), fox|wolf (1)', most frequent first."""
    set_ids = assign_row_ids(annotations.sets)
    first_entries = np.unique(set_ids, return_index=True)[1].tolist()
    texts = [_format_vote(annotations.sets, entry, classes) for entry in first_entries]
    counters = [Counter[str]() for _ in range(annotations.shape[0])]
    is_vote = annotations.annotators < annotations.annotator_count
    for row, set_id in zip(annotations.rows[is_vote], set_ids[is_vote], strict=True):
        counters[row][texts[set_id]] += 1
    rankings = (sorted(row.items(), key=lambda item: (-item[1], item[0])) for row in counters)
    return [
        format_truncated_list([f'{text} ({count})' for text, count in ranking])
        for ranking in rankings
    ]


def _format_vote(sets: sparse.csr_array, entry: int, classes: list[str]) -> str:
    names = {classes[index] for index in sets.indices[sets.indptr[entry] : sets.indptr[entry + 1]]}
    if len(names) <= _MAX_NAMES_PER_VOTE:
        return format_candidates_cell(sorted(names))
    if len(classes) - len(names) <= _MAX_NAMES_PER_VOTE:
        return '|'.join(f'not {name}' for name in sorted(set(classes) - names))
    return format_truncated_list(sorted(names), _MAX_NAMES_PER_VOTE, '|')


def _convert_votes(
    votes: Votes, annotators: list[str], class_count: int
) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    entries = np.ones(len(votes.classes), bool), votes.classes, votes.offsets
    sets = sparse.csr_array(entries, shape=(len(votes.sample), class_count))
    return votes.sample, np.searchsorted(annotators, votes.annotators)[votes.annotator], sets


def _to_matrix(packed_sets: np.ndarray, class_count: int) -> sparse.csr_array:
    members, offsets = bits.members(packed_sets), np.append(0, bits.sizes(packed_sets).cumsum())
    entries = np.ones(len(members), bool), members, offsets
    return sparse.csr_array(entries, shape=(len(packed_sets), class_count))
