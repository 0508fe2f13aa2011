"""The scikit-learn estimator."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from mmpll.errors import InputError, check_integer, check_range
from mmpll.estimator.diagnostics import describe_weak_predictions
from mmpll.estimator.inputs import parse_group_ids, parse_label_sets, parse_supervision
from mmpll.estimator.network import HIDDEN_CHANNELS, choose_epoch_count
from mmpll.estimator.training import DEFAULT_BALANCE, fit_annotations

_PREDICTION_BATCH_SIZE = 1024


class PartialLabelClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of feature vectors that learns from candidate sets, votes or noisy labels.

    It infers each training row's label with a model that held that row out, and then trains a
    perceptron with one hidden layer on the inferred labels.

    Args:
        hidden_channels: The size of the hidden layer, or 0 for a linear classifier. Defaults
            to 500.
        epochs: The perceptron's number of epochs. By default from 3 to 40, depending on the rows.
        balance: From 0, to predict with the class frequencies of the training rows, to 1, to
            predict with equal frequencies. Defaults to 0.3.
        random_state: The seed, or a ``numpy.random.RandomState``. Defaults to None, for NumPy's
            global generator.

    Attributes:
        classes_: (C,) sorted labels. For a boolean mask, its column indices or names.
        labels_: (N,) inferred label of each training row.
        confidence_: (N,) probability that each inferred label is the true class.
        label_distributions_: (N, C) probability of each class for each training row.
        annotator_reliability_: By annotator, the estimated fraction of votes that list the true
            class.
        unidentified_classes_: Each group of classes that the annotations do not distinguish.
        rows_to_verify_: The indices of a few rows whose true labels would distinguish them.

    Example:
        >>> import mmpll
        >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
        >>> y = [{'fox'}, {'fox'}, {'fox', 'wolf'}, {'wolf'}, {'wolf'}, {'fox', 'wolf'}]
        >>> model = mmpll.PartialLabelClassifier(random_state=0).fit(X, y)
        >>> model.labels_.tolist()
        ['fox', 'fox', 'fox', 'wolf', 'wolf', 'wolf']
    """

    # With scikit-learn's metadata routing, these arguments are passed on without a request.
    __metadata_request__fit: ClassVar = {'votes': True, 'groups': True, 'verified': True}
    __metadata_request__score: ClassVar = {'votes': True}

    def __init__(
        self,
        *,
        hidden_channels: int = HIDDEN_CHANNELS,
        epochs: int | None = None,
        balance: float = DEFAULT_BALANCE,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_channels = hidden_channels
        self.epochs = epochs
        self.balance = balance
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, *, votes: Any = None, groups: Any = None, verified: Any = None
    ) -> Self:
        """Infer the training labels, and train the classifier. Give ``y``, ``votes`` or both.

        Args:
            X: (N, D) feature vectors.
            y: An (N, C) boolean candidate mask, or one label or collection of candidate labels
                per row. None, NaN or an empty collection marks an unlabelled row.
            votes: An (N, annotators) array or DataFrame of labels or collections, with NaN or None
                where there is no vote, or a ``SparseVotes``.
            groups: (N,) group names. The rows of one group are held out together.
            verified: (N,) mask of the rows whose ``y`` is certain.

        Returns:
            This estimator.

        Raises:
            ValueError: If an argument is invalid. Except for ``X``, it is an ``InputError``.
        """
        # A parameter grid may contain NumPy integers.
        hidden_channels, epochs = map(_to_builtin, [self.hidden_channels, self.epochs])
        check_integer('`hidden_channels`', hidden_channels, 0)
        check_range('`balance`', _to_builtin(self.balance), 0, 1)
        if epochs is not None:
            check_integer('`epochs`', epochs, 1)
        features = validate_data(self, X, dtype=(np.float32, np.float64), ensure_min_samples=2)
        supervision = parse_supervision(len(features), y, votes, verified)
        classes = supervision.infer_classes()
        if len(classes) < 2:
            raise InputError(f'The labels contain {len(classes)} class, but at least 2 are needed.')
        annotations = supervision.to_annotations(classes.tolist())
        network, resolved, logits = fit_annotations(
            features,
            annotations,
            parse_group_ids(groups, len(features)),
            hidden_channels,
            epochs or choose_epoch_count(len(features)),
            int(check_random_state(self.random_state).randint(2**31 - 1)),
            self.balance,
        )
        if warning := describe_weak_predictions(logits, annotations):
            warnings.warn(f'{warning} Check that the labels are in the order of `X`.', stacklevel=2)
        resolved = resolved.with_names(classes, supervision.annotators)
        self._network, self.classes_ = network, classes
        self.labels_, self.confidence_ = resolved.labels, resolved.confidence
        self.label_distributions_ = resolved.probabilities
        self.annotator_reliability_ = dict(
            zip(resolved.annotators, resolved.reliability.tolist(), strict=True)
        )
        self.unidentified_classes_ = resolved.unidentified_classes
        self.rows_to_verify_ = resolved.rows_to_verify
        return self

    def predict_proba(self, X: Any, candidates: Any = None) -> np.ndarray:
        """Return the (N, C) class probabilities, in the order of ``classes_``.

        Args:
            X: (N, D) feature vectors.
            candidates: Each row's possible classes, in any form that ``y`` takes. Other classes get
                a probability of 0. Defaults to all classes.

        Raises:
            ValueError: If an argument is invalid, or a candidate is not one of ``classes_``.
        """
        check_is_fitted(self)
        features = validate_data(self, X, dtype=(np.float32, np.float64), reset=False)
        allowed = None
        if candidates is not None:
            sets = parse_label_sets(candidates, 'candidates', len(features))
            allowed = sets.align_mask(self.classes_).to_class_mask(
                self.classes_.tolist(), 'candidates'
            )
        probabilities = np.empty((len(features), len(self.classes_)))
        for batch in gen_batches(len(features), _PREDICTION_BATCH_SIZE):
            logits = self._network.compute_logits(features[batch])
            if allowed is not None:
                mask = allowed[batch].toarray()
                logits[~mask & mask.any(axis=1, keepdims=True)] = -np.inf
            probabilities[batch] = softmax(logits, axis=1)
        return probabilities

    def predict(self, X: Any, candidates: Any = None) -> np.ndarray:
        """Return the (N,) most probable labels. The arguments are those of ``predict_proba``."""
        class_ids = self.predict_proba(X, candidates).argmax(axis=1)
        return self.classes_[class_ids]

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, votes: Any = None
    ) -> float:
        """Return the covering rate: the fraction of the predictions that are candidates.

        For single labels this is the accuracy. With votes, the candidates are the classes with the
        most votes. Rows that are unlabelled or allow every class are not counted.

        Args:
            X: (N, D) feature vectors.
            y: As for ``fit``.
            sample_weight: (N,) weight of each row. Defaults to equal weights.
            votes: As for ``fit``.

        Raises:
            ValueError: If an argument is invalid, or no row is labelled.
        """
        if y is None and votes is None:
            raise InputError(
                '`score` received neither `y` nor `votes`. Cross-validation passes `votes` to it '
                'only after sklearn.set_config(enable_metadata_routing=True).'
            )
        class_ids = self.predict_proba(X).argmax(axis=1)
        supervision = parse_supervision(len(class_ids), y, votes, None).align_mask(self.classes_)
        # A class that was not in the training rows is never predicted, so its rows count as errors.
        known = self.classes_.tolist()
        classes = list(dict.fromkeys([*known, *supervision.list_labels()]))
        if len(classes) == len(known) + len(set(supervision.list_labels())):
            raise InputError(
                f'None of the labels is one of the classes, which are such as {known[0]!r}. Use '
                'labels of the type that `fit` received.'
            )
        counts = supervision.to_annotations(classes).count_votes()
        max_counts = counts.max(axis=1).toarray()
        weights = (max_counts > 0) * (1 if sample_weight is None else np.asarray(sample_weight))
        is_covered = counts[np.arange(len(class_ids)), class_ids] == max_counts
        return float(np.average(is_covered, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False  # `votes` can replace `y`.
        return tags


def _to_builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
