"""Training with one fold held out, and choosing its length without true labels."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook

from mmpll.engine.clean_pass import get_classifier, run_dataset_inference
from mmpll.functional import candidate_scores

_CHUNK_ELEMENTS = 2**22


def compute_candidate_scores(
    logits: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's term of the covering rate, and of the approximated accuracy."""
    chunk_size = max(1, _CHUNK_ELEMENTS // logits.shape[1])
    chunks = (torch.from_numpy(array).split(chunk_size) for array in (logits, candidates))
    covered, approximated = zip(*map(candidate_scores, *chunks), strict=True)
    return torch.cat(covered).numpy(), torch.cat(approximated).numpy()


def select_epoch(scores: np.ndarray) -> int:
    """Of (epochs, samples) scores, the last epoch within two standard errors of the best.

    Counted from 1. The plain maximum would often be an early epoch's luck.
    """
    gaps = scores[scores.mean(axis=1).argmax()] - scores
    allowed = 2 * gaps.std(axis=1) / np.sqrt(scores.shape[1])
    return int(np.flatnonzero(gaps.mean(axis=1) <= allowed)[-1]) + 1


class HoldOutHook(Hook):
    """Predicts the held-out images after the last epoch or, to ``follow`` the run, after each.

    Attributes:
        logits: The deployed network's latest, for the held-out images.
        scores: For each epoch followed, each image's criterion: on the
            validation images if there are any, else on the held-out ones.
    """

    def __init__(self, held_out: np.ndarray, validation: np.ndarray, follow: bool) -> None:
        self._held_out, self._validation, self._follow = held_out, validation, follow
        self.logits = np.empty(0)
        self.scores: list[np.ndarray] = []
        self.history: list[dict[str, float]] = []

    def after_train_epoch(self, runner: Any) -> None:
        if not (self._follow or self.is_last_train_epoch(runner)):
            return
        self.logits, allowed = _predict(runner, self._held_out)
        covered, scores = compute_candidate_scores(self.logits, allowed)
        logged = {
            name: runner.message_hub.get_scalar(f'train/{name}') for name in ('loss', 'mean_ne')
        }
        entry = {
            'epoch': runner.epoch + 1,
            **{name: values.current() for name, values in logged.items()},
            'covering_rate': 100 * float(covered.mean()),
            'approximated_accuracy': 100 * float(scores.mean()),
        }
        if len(self._validation):
            scores = compute_candidate_scores(*_predict(runner, self._validation))[0]
            entry['accuracy'] = 100 * float(scores.mean())
        self.scores.append(scores.astype(np.float32))
        self.history.append(entry)


def _predict(runner: Any, sample_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deployed network's logits, and the candidates that have the most votes."""
    model, loader = get_classifier(runner), runner.train_dataloader
    given = model, loader.dataset, loader.batch_size
    ids = torch.from_numpy(sample_ids)
    (logits,) = run_dataset_inference(*given, lambda output, _: [output.logits], [model], ids)
    votes = loader.dataset.candidates.votes_for(ids)
    return logits[0].float().cpu().numpy(), (votes == votes.amax(dim=1, keepdim=True)).numpy()
