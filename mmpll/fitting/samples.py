"""The interface through which ``fit`` accesses both images and feature vectors."""

from abc import ABC, abstractmethod
from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mmpll.datasets.folds import assign_cluster_ids
from mmpll.decoding import load_image
from mmpll.errors import InputError, format_truncated_list
from mmpll.fitting.annotations import build_annotations
from mmpll.fitting.features import PreparedModel
from mmpll.fitting.recipe import Options, Recipe
from mmpll.labels import Audit, Labels, format_candidates_column
from mmpll.runs import RunDirectory


class LabelledSamples(ABC):
    """Training samples with their candidate sets, and optional validation samples.

    Args:
        audit: The validation result of the training labels.

    Attributes:
        noun: The word for one sample in messages and the report.
        input_type: 'image' or 'vector'.
        labels: The training labels.
        annotations: The same labels, as the estimator's input.
        groups: The sample ids of each named group, and of each group of identical files.
        group_ids: (N,) ids, equal for the samples that ``groups`` connects.
        validation: The validation labels, or None.
        file_digests: The digest of each image file, with validation images last.
        intensity_range: The range of the training images of more than 8 bits, or None.
        mask: (N, C) boolean candidate mask of the training samples.
        is_informative: (N,) mask of the samples whose ``plurality_mask`` excludes a class.
        cells: The candidate sets formatted as CSV cells.
        plurality_mask: (N, C) mask of the candidates with the most votes, against which
            held-out predictions are scored. Equal to ``mask`` if there are no votes.
    """

    noun: ClassVar[str]
    input_type: ClassVar[str]

    def __init__(self, audit: Audit) -> None:
        self.labels = labels = audit.labels
        self.file_digests = list(audit.file_digests)
        self.intensity_range = audit.intensity_range
        self.validation: Labels | None = None
        self.mask = labels.mask()
        votes = labels.votes.count_by_class(self.mask) if labels.votes else None
        self.plurality_mask = (
            self.mask if votes is None else votes == votes.max(axis=1, keepdims=True)
        )
        self.is_informative = ~self.plurality_mask.all(axis=1)
        if not self.is_informative.any():
            raise InputError(
                f'{labels.path} favors no class for any {self.noun}. Label some of them.'
            )
        self.cells = format_candidates_column(labels)
        self.annotations = build_annotations(labels)
        named_groups = defaultdict(list)
        for sample_id, group in enumerate(labels.groups or ()):
            if group:
                named_groups[group].append(sample_id)
        self.groups = [*named_groups.values(), *audit.duplicates]
        self.group_ids = assign_cluster_ids(len(labels), self.groups)

    def add_validation(self, audit: Audit) -> None:
        """Add validation samples with true labels.

        Args:
            audit: The validation result of their label file.

        Raises:
            InputError: If they differ in type or feature dimension from the training samples,
                overlap with them, or do not have exactly one label each.
        """
        validation = audit.labels
        self._require_like_training(validation)
        if doubtful := np.flatnonzero(validation.get_set_sizes() != 1).tolist():
            raise InputError(
                f'{validation.path} must give each {self.noun} one true label, but does not for '
                f'{format_truncated_list([validation.describe(at) for at in doubtful])}.'
            )
        if shared := self._also_in_training(audit):
            raise InputError(
                f'{format_truncated_list(shared)}: in both {self.labels.path} '
                f'and {validation.path}. '
                f'Validation {self.noun}s must be other ones. To give training {self.noun}s '
                'their true labels, use `corrections`.'
            )
        self.validation = validation
        self.file_digests += audit.file_digests

    @abstractmethod
    def choose_recipe(self, options: Options) -> Recipe:
        """Select the settings that ``options`` leaves as None, from the data and the device.

        Args:
            options: The user's options.

        Returns:
            The complete settings.

        Raises:
            InputError: If an option is invalid for these samples or the backbone.
        """

    @abstractmethod
    def get_samples_path(self, run: RunDirectory) -> Path:
        """Return the path of the run's file that lists or contains the samples."""

    @abstractmethod
    def file_content(self) -> bytes:
        """Return the content of that file. Validation samples come after the others."""

    @abstractmethod
    def build_dataset_config(self, recipe: Recipe, run: RunDirectory) -> dict[str, Any]:
        """Return the ``PartialLabelDataset`` options that read the samples stored in ``run``."""

    @abstractmethod
    def get_input_shape(self, recipe: Recipe) -> tuple[int, int, int]:
        """Return the (channels, height, width) of the model's input."""

    @abstractmethod
    def load_features(self, recipe: Recipe, prepared: PreparedModel, nproc: int) -> np.ndarray:
        """Return the feature vectors of the training samples, then of the validation samples."""

    def read_image(self, sample_id: int, min_side: int | None = None) -> np.ndarray:
        """Return a training sample's image file as BGR."""
        path = self.labels.root / self.labels.images[sample_id]
        return np.asarray(load_image(path, self.intensity_range, min_side))[..., ::-1]

    @abstractmethod
    def _require_like_training(self, validation: Labels) -> None: ...

    @abstractmethod
    def _also_in_training(self, validation: Audit) -> list[str]: ...
