"""``fit`` through the engine: one model per cross-validation fold, then one on all samples."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.hooks import Hook

from mmpll.compat.devices import start_process_group
from mmpll.datasets.folds import VALIDATION_FOLD
from mmpll.deploy.export import write_export
from mmpll.engine import PLLRunner
from mmpll.engine.clean_pass import get_classifier
from mmpll.engine.config.loading import build_runner, load_config
from mmpll.engine.config.methods import list_method_configs
from mmpll.errors import InputError
from mmpll.estimator.resolution import resolve_annotations
from mmpll.files import write_atomically
from mmpll.fitting.holdout import HoldOutHook, select_epoch
from mmpll.fitting.recipe import Recipe
from mmpll.fitting.result import FitResult
from mmpll.fitting.samples import LabelledSamples
from mmpll.launching import launch_distributed
from mmpll.progress import create_progress_bar
from mmpll.runs import RunDirectory
from mmpll.state import on_first_rank


@dataclass
class CrossValidation:
    """The result of cross-validation.

    Attributes:
        logits: (N, C) logits of each training sample, from the model that held it out.
        epochs: The selected number of epochs.
        history: The per-epoch metrics of the run that selected ``epochs``.
    """

    logits: np.ndarray
    epochs: int
    history: list[dict[str, float]]


def check_engine_settings(samples: LabelledSamples, recipe: Recipe, nproc: int) -> None:
    """Check that the recipe's method can train on the samples with ``nproc`` processes.

    Raises:
        InputError: If the batch is too small to split, or the method would see no information.
    """
    if nproc > 1 and recipe.batch_size < 2 * nproc:
        raise InputError(
            f'`nproc={nproc}` is too large for a batch size of {recipe.batch_size}: each '
            'process requires at least 2 samples.'
        )
    ignores_votes = recipe.method in list_method_configs() and not recipe.method_class.uses_votes
    if ignores_votes and samples.mask.all():
        raise InputError(
            f'{recipe.method} uses only the union of the votes, which contains all classes for '
            'every sample. Omit `method` for the default, which uses the vote counts.'
        )


def fit_with_engine(
    cfg: Config, run: RunDirectory, samples: LabelledSamples, recipe: Recipe, nproc: int
) -> FitResult:
    """Cross-validate, resolve the labels, and train and export the final model.

    The arguments and the result are those of ``fit_with_estimator``. Processes share each batch.
    """
    folds = np.load(run.fold_assignment)
    if nproc > 1:
        # The following calls then only load the stored results.
        launch_distributed(partial(_train_as_a_rank, cfg.to_dict(), run, folds), nproc)
    validated = cross_validate(cfg, run, folds)
    runner = train_final_model(cfg, run, validated.epochs)
    # A method that sees only the unions cannot separate classes that share all their unions.
    training_sets = None if recipe.method_class.uses_votes else samples.mask
    resolved = resolve_annotations(validated.logits, samples.annotations, training_sets)
    cfg = load_config(cfg)
    cfg.model = runner.cfg.model
    write_export(
        get_classifier(runner), cfg, runner.dataset_metadata, resolved.temperature, run.export
    )
    selected_by = 'accuracy' if samples.validation else 'approximated_accuracy'
    return FitResult(
        validated.logits,
        resolved,
        validated.epochs,
        selected_by,
        validated.history,
        folds[: len(samples.labels)],
    )


def cross_validate(cfg: Config, run: RunDirectory, folds: np.ndarray) -> CrossValidation:
    """Select the number of epochs on the first fold, and compute held-out logits for all folds.

    Each finished fold is stored in the run directory, and is skipped on resume.

    Args:
        cfg: The result of ``build_config``.
        run: The run directory.
        folds: The fold index of each sample, including validation samples.

    Returns:
        The held-out logits and the selected number of epochs.
    """
    count, choice = int(folds.max()) + 1, run.epoch_choice
    loaded: dict[str, Any] = {}  # the folds differ only in their sampler, and so share a data set

    def hold_out(fold: int, epochs: int, follow: bool = False) -> HoldOutHook:
        hook = HoldOutHook(
            np.flatnonzero(folds == fold), np.flatnonzero(folds == VALIDATION_FOLD), follow
        )
        work_dir = run.get_fold_directory(fold, epochs)
        overrides = {
            'work_dir': str(work_dir),
            'train_cfg.max_epochs': epochs,
            'train_dataloader.sampler.held_out': fold,
            'default_hooks.checkpoint': None,
        }
        runner = _train(load_config(cfg, overrides | loaded), f'Fold {fold + 1} of {count}', hook)
        loaded['train_dataloader.dataset'] = runner.train_dataloader.dataset
        return hook

    def keep(fold: int, logits: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, logits.astype(np.float16))
        _write(run.get_fold_logits(fold), content.getvalue())

    if not on_first_rank(choice.exists):
        first = hold_out(0, cfg.train_cfg.max_epochs, follow=True)
        epochs = select_epoch(np.stack(first.scores))
        if epochs == cfg.train_cfg.max_epochs:
            keep(0, first.logits)
        _write(choice, json.dumps({'epochs': epochs, 'history': first.history}).encode())
    chosen = json.loads(choice.read_text())
    for fold in range(count):
        if not on_first_rank(run.get_fold_logits(fold).exists):
            keep(fold, hold_out(fold, chosen['epochs']).logits)
    stacked = np.concatenate([np.load(run.get_fold_logits(fold)) for fold in range(count)])
    logits = np.empty_like(stacked)
    logits[folds[folds != VALIDATION_FOLD].argsort(kind='stable')] = stacked
    return CrossValidation(logits, **chosen)


def train_final_model(cfg: Config, run: RunDirectory, epochs: int) -> PLLRunner:
    """Train the final model on all training samples, resuming from any checkpoint in ``run``.

    Args:
        cfg: The result of ``build_config``.
        run: The run directory.
        epochs: The number of epochs.

    Returns:
        The runner, after training.
    """
    resume = on_first_rank(run.has_checkpoints)
    overrides = {'work_dir': str(run.path), 'train_cfg.max_epochs': epochs, 'resume': resume}
    return _train(load_config(cfg, overrides), 'Final model')


def _train_as_a_rank(settings: dict[str, Any], run: RunDirectory, folds: np.ndarray) -> None:
    cfg = Config({**settings, 'launcher': 'pytorch'})
    start_process_group(cfg.launcher, {})
    train_final_model(cfg, run, cross_validate(cfg, run, folds).epochs)


def _write(path: Path, content: bytes) -> None:
    def write() -> None:
        with write_atomically(path) as unfinished:
            unfinished.write_bytes(content)

    on_first_rank(write)


def _train(cfg: Config, description: str, hold_out: HoldOutHook | None = None) -> PLLRunner:
    # A bar stands in for mmengine's lines, which still reach the run's log file.
    with redirect_stdout(io.StringIO()):
        runner = build_runner(cfg)
        runner.register_hook(_ProgressHook(description))
        if hold_out:
            runner.register_hook(hold_out)
            runner.saves_results = False
        runner.train()
    return runner


class _ProgressHook(Hook):
    def __init__(self, description: str) -> None:
        self._description = description
        self._bar: Any = None

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self._bar is None:
            self._bar = create_progress_bar(
                self._description, runner.max_iters - runner.iter, 'steps'
            )
        self._bar.update()

    def after_train(self, runner: Any) -> None:
        if self._bar is not None:
            self._bar.close()
