"""The likelihood of an annotation given the true class, and its estimation by EM.

Annotator a omits the true class with the probability ε_a, and otherwise lists classes at random.
Up to a constant, a set A then has the likelihood 1 − ε_a for a class in A, and
ε_a · |A| / (C − |A|) for any other class. For a set that recurs, two tables correct this: the
class distribution of the other rows with that set, and that of the annotator's other rows with it.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mmpll.estimator.annotations import Annotations, assign_row_ids, build_membership
from mmpll.estimator.dependence import measure_instance_dependence
from mmpll.estimator.numerics import MIN_LOG_PROBABILITY, sample_indices, softmax

# Errors that depend on the input are shared by the annotators. So each of a row's n annotations has
# the weight n ** -τ, with the measured dependence τ limited to this range.
_MIN_DISCOUNT, _INITIAL_DISCOUNT, _MAX_DISCOUNT = 0.3, 0.4, 0.75
_DEFAULT_VOTE_NOISE_RATE, _DEFAULT_SET_NOISE_RATE = 0.15, 0.04
_PRIOR_NOISE_RATE = 0.02
# The strength of each prior, as a number of annotations.
_OVERALL_PRIOR_COUNT, _ANNOTATOR_PRIOR_COUNT, _TABLE_PRIOR_COUNT = 20, 5, 10
# At and above this overall noise rate, `noisiness` is 1.
_HIGH_NOISE_RATE = 0.12
# Without this floor, EM could invert the meaning of every annotation.
_MIN_ODDS = 1.1
_MAX_TABLE_ELEMENTS = 2**24
_NOISE_RATE_ITERATIONS = 30
_MIN_CHECKED_ANNOTATIONS = 100
# A noise rate or an uncertainty above this fraction of a random guess's carries no information.
_MAX_FRACTION_OF_RANDOM = 0.85

LogitFunction = Callable[[np.ndarray], np.ndarray]


class _ClassTable:
    """The sum of the posteriors over the annotations that share a key.

    Args:
        annotations: The annotations.
        keys: (A,) ids from 0. Only the most frequent keys that recur get a table row.
    """

    def __init__(self, annotations: Annotations, keys: np.ndarray) -> None:
        (row_count, class_count), counts = annotations.shape, np.bincount(keys)
        kept = (-counts).argsort(kind='stable')[: _MAX_TABLE_ELEMENTS // class_count]
        kept = kept[counts[kept] > 1]
        index_by_key = np.full(len(counts), len(kept))
        index_by_key[kept] = np.arange(len(kept))
        self._indices, self._rows = index_by_key[keys], annotations.rows
        self.has_entry = self._indices < len(kept)
        # The last table row stays 0, and serves all the other keys.
        values = self.has_entry.astype(np.float32), (self._indices, self._rows)
        self._membership = sparse.csr_array(values, shape=(len(kept) + 1, row_count))
        pair_ids = np.unique(self._indices * row_count + self._rows, return_inverse=True)[1]
        self._own_counts = (np.bincount(pair_ids)[pair_ids] * self.has_entry).astype(np.float32)
        self._sums = np.empty(0)

    def update(self, posterior: np.ndarray) -> None:
        self._sums = self._membership @ posterior

    def smooth(self, entries: np.ndarray, posterior: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the class counts of ``entries``, without their own rows, plus prior counts."""
        counts = self._sums[self._indices[entries]]
        counts -= self._own_counts[entries, None] * posterior[self._rows[entries]]
        np.maximum(counts, 0, out=counts)
        counts += prior * (_TABLE_PRIOR_COUNT / prior.sum(axis=1, keepdims=True))
        return counts


class AnnotationModel:
    """The parameters of the likelihood, and the posterior of each row's class.

    Args:
        annotations: The annotations of N rows over C classes.
        has_fixed_noise: Whether to keep default noise rates, and to use no tables.

    Attributes:
        posterior: (N, C) float32 class probabilities. Initially they use only the annotations.
        noise_rates: Each annotator's ε, with that of the anonymous source last.
        overall_noise_rate: The fraction of all annotations that omit the true class.
        class_prior: (C,) estimated class frequencies.
    """

    def __init__(self, annotations: Annotations, has_fixed_noise: bool = False) -> None:
        self.annotations, self._has_fixed_noise = annotations, has_fixed_noise
        (row_count, class_count), sizes = annotations.shape, annotations.set_sizes
        self._outside_ratios = sizes / (class_count - sizes)
        self._annotation_counts = np.bincount(
            annotations.annotators, minlength=annotations.annotator_count + 1
        )
        self._row_counts = np.bincount(annotations.rows)[annotations.rows]
        self._weights = self._row_counts**-_INITIAL_DISCOUNT
        self._is_verified = annotations.is_verified
        set_ids = assign_row_ids(annotations.sets)
        self._set_table, self._annotator_table = _ClassTable(annotations, set_ids), None
        if np.count_nonzero(self._annotation_counts) > 1:
            pairs = set_ids * len(self._annotation_counts) + annotations.annotators
            pair_ids = np.unique(pairs, return_inverse=True)[1]
            self._annotator_table = _ClassTable(annotations, pair_ids)
        # A class that no annotation lists must not acquire the unlabelled rows.
        is_listed = annotations.list_informative_sets().sum(axis=0) > 0
        self._prior_counts = np.where(is_listed, 1, 1e-6)

        # EM finds class-dependent errors in single labels only if it starts from a high rate.
        is_single = not has_fixed_noise and len(sizes) and np.median(sizes) == 1
        is_noisy = annotations.annotator_count or is_single
        self.overall_noise_rate = _DEFAULT_VOTE_NOISE_RATE if is_noisy else _DEFAULT_SET_NOISE_RATE
        self.noise_rates = np.full(len(self._annotation_counts), self.overall_noise_rate)
        self._has_tables = False
        self.posterior = np.empty((row_count, class_count), np.float32)
        for rows in annotations.iterate_chunks():
            self.posterior[rows] = softmax(self.compute_log_evidence(rows))
        self.class_prior = self._estimate_class_prior()

    @property
    def noisiness(self) -> float:
        """How often annotations omit the true class, on a scale from 0 to 1."""
        return min(1.0, self.overall_noise_rate / _HIGH_NOISE_RATE)

    def compute_log_evidence(self, rows: np.ndarray, use_verified: bool = True) -> np.ndarray:
        """Return the (len(rows), C) log-likelihood of the rows' annotations, up to a constant."""
        entries, owners = self.annotations.find_entries(rows)
        membership = build_membership(owners, len(rows), self._weights[entries])
        evidence = membership @ self._compute_log_likelihood(entries)
        return self._restrict_to_verified(evidence, rows) if use_verified else evidence

    def update(self, compute_logits: LogitFunction) -> None:
        """Run one round of EM, given a function from row indices to their held-out logits."""
        annotations = self.annotations
        # For each annotation, the posterior mass in its set, with and without that annotation.
        inside, held_out_inside = np.empty((2, len(annotations.rows)))
        for rows in annotations.iterate_chunks():
            entries, owners = annotations.find_entries(rows)
            terms, logits = self._compute_log_likelihood(entries), compute_logits(rows)
            joint = logits + build_membership(owners, len(rows), self._weights[entries]) @ terms
            self.posterior[rows] = posterior = softmax(self._restrict_to_verified(joint, rows))
            if (self._weights[entries] < 1).any():
                # The weights would make a reliable annotator seem to err more often.
                joint = logits + build_membership(owners, len(rows)) @ terms
                posterior = softmax(self._restrict_to_verified(joint, rows))
            members, classes = annotations.sets[entries].nonzero()
            inside[entries] = np.bincount(members, posterior[owners[members], classes])
            held_out = softmax(joint[owners] - terms)
            held_out_inside[entries] = np.bincount(members, held_out[members, classes])
        self.class_prior = self._estimate_class_prior()
        if self._has_fixed_noise:
            return
        self._update_noise_rates(inside.clip(0, 1), held_out_inside.clip(0, 1))
        if (self._row_counts > 1).any():
            dependence = measure_instance_dependence(annotations, self.posterior, compute_logits)
            self._weights = self._row_counts ** -np.clip(dependence, _MIN_DISCOUNT, _MAX_DISCOUNT)
        for table in filter(None, [self._set_table, self._annotator_table]):
            table.update(self.posterior)
        self._has_tables = True

    def measure_uncertainty(self, compute_logits: LogitFunction) -> float:
        """Return the mean probability outside each held-out prediction's most probable class."""
        row_count, class_count = self.posterior.shape
        rows = sample_indices(np.arange(row_count), class_count)
        return 1 - float(softmax(compute_logits(rows)).max(axis=1).mean())

    def is_noise_identified(self, compute_logits: LogitFunction) -> bool:
        """Return whether other annotations, verified labels or the classifier reveal any errors."""
        if self.overall_noise_rate <= _DEFAULT_SET_NOISE_RATE:
            return True
        random_rate = 1 - self.annotations.set_sizes.mean() / self.annotations.shape[1]
        checked_count = ((self._row_counts > 1) | self._is_verified[self.annotations.rows]).sum()
        if checked_count >= min(_MIN_CHECKED_ANNOTATIONS, len(self._row_counts) / 2):
            # Annotations that seem worse than random ones indicate a failure of EM.
            return bool(self.overall_noise_rate < random_rate + 0.03)
        return bool(
            self.overall_noise_rate < _MAX_FRACTION_OF_RANDOM * random_rate
            and self._measure_relative_uncertainty(compute_logits) < _MAX_FRACTION_OF_RANDOM
        )

    def can_overrule_anonymous_labels(self, compute_logits: LogitFunction) -> bool:
        """Return whether the labels that are not votes seem less reliable than the classifier.

        Otherwise, their apparent errors may equally be those of overlapping classes.
        """
        limit = self._measure_relative_uncertainty(compute_logits)
        return bool(self.noise_rates[-1] > max(_DEFAULT_SET_NOISE_RATE, limit))

    def _measure_relative_uncertainty(self, compute_logits: LogitFunction) -> float:
        """Return the uncertainty relative to that of guessing with the class frequencies."""
        return self.measure_uncertainty(compute_logits) / (
            1 - np.square(self.class_prior).sum() + 1e-9
        )

    def _restrict_to_verified(self, log_values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if len(indices := np.flatnonzero(self._is_verified[rows])):
            is_allowed, values = (
                self.annotations.verified[rows[indices]].toarray(),
                log_values[indices],
            )
            values -= values.max(axis=1, keepdims=True, where=is_allowed, initial=-np.inf)
            log_values[indices] = np.where(is_allowed, values, 10 * MIN_LOG_PROBABILITY)
        return log_values

    def _compute_odds(self, entries: np.ndarray, noise_rates: np.ndarray | float) -> np.ndarray:
        """Return each annotation's likelihood ratio of a class in its set to any other class."""
        odds = (1 - noise_rates) / (noise_rates * self._outside_ratios[entries])
        return odds.clip(min=_MIN_ODDS).astype(np.float32)

    def _compute_log_likelihood(self, entries: np.ndarray) -> np.ndarray:
        odds = self._compute_odds(entries, self.noise_rates[self.annotations.annotators[entries]])
        mask = self.annotations.sets[entries].toarray()
        terms = mask * np.log(odds)[:, None]
        if self._has_tables and len(tabled := np.flatnonzero(self._set_table.has_entry[entries])):
            correction = self._compute_correction(entries[tabled], mask[tabled], odds[tabled])
            # At full weight, the tables would explain a classifier's errors as annotation noise.
            terms[tabled] += (1 + self.noisiness) / 2 * np.log(correction)
        return terms

    def _compute_correction(
        self, entries: np.ndarray, mask: np.ndarray, odds: np.ndarray
    ) -> np.ndarray:
        """Return the ratio of the tables' class distribution to the one that ε implies."""

        def weight_prior(inside_odds: np.ndarray) -> np.ndarray:
            return np.where(mask, inside_odds[:, None], 1) * self.class_prior

        expected = weight_prior(self._compute_odds(entries, self.overall_noise_rate))
        correction = self._set_table.smooth(entries, self.posterior, expected) / expected
        if self._annotator_table is None:
            return correction
        expected = weight_prior(odds)
        return (
            self._annotator_table.smooth(entries, self.posterior, correction * expected) / expected
        )

    def _update_noise_rates(self, inside: np.ndarray, held_out_inside: np.ndarray) -> None:
        """Take the larger of the EM step and the rate that maximizes the held-out likelihood.

        EM alone raises a rate very slowly with many classes, because each annotation then
        dominates its own row's posterior. The held-out likelihood alone ignores the tables.
        """
        outside, rates = (1 - held_out_inside) * self._outside_ratios, self.noise_rates
        for _ in range(_NOISE_RATE_ITERATIONS):
            entry_rates = rates[self.annotations.annotators]
            omitted = entry_rates * outside
            omitted /= omitted + (1 - entry_rates) * held_out_inside
            rates = self._smooth_noise_rates(omitted)[1]
        step_overall, step_rates = self._smooth_noise_rates(1 - inside)
        self.overall_noise_rate = max(step_overall, self._smooth_noise_rates(omitted)[0])
        self.noise_rates = np.maximum(step_rates, rates)

    def _smooth_noise_rates(self, omitted: np.ndarray) -> tuple[float, np.ndarray]:
        counts = self._annotation_counts
        sums = np.bincount(self.annotations.annotators, omitted, minlength=len(counts))
        overall = float(sums.sum() + _OVERALL_PRIOR_COUNT * _PRIOR_NOISE_RATE)
        overall /= len(omitted) + _OVERALL_PRIOR_COUNT
        return overall, (sums + _ANNOTATOR_PRIOR_COUNT * overall) / (
            counts + _ANNOTATOR_PRIOR_COUNT
        )

    def _estimate_class_prior(self) -> np.ndarray:
        counts = self.posterior.sum(axis=0, dtype=np.float64)
        counts = counts * self._prior_counts + self._prior_counts
        return (counts / counts.sum()).astype(np.float32)


def fit_annotation_model(
    annotations: Annotations,
    run_rounds: Callable[[AnnotationModel], None],
    compute_logits: LogitFunction,
) -> AnnotationModel:
    """Run EM with ``run_rounds``, and again with default noise rates if they are not identified."""
    model = AnnotationModel(annotations)
    run_rounds(model)
    if not model.is_noise_identified(compute_logits):
        del model  # Frees the posterior.
        model = AnnotationModel(annotations, has_fixed_noise=True)
        run_rounds(model)
    return model
