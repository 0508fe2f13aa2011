"""The default path of ``fit``: extract features, fit the estimator, and store its classifier."""

from typing import Any

import numpy as np
import torch
from mmengine import Config

from mmpll.compat.configs import RunConfig
from mmpll.deploy.export import write_checkpoint, write_export
from mmpll.estimator.network import Network
from mmpll.estimator.training import fit_annotations
from mmpll.files import write_atomically
from mmpll.fitting.features import build_classifier
from mmpll.fitting.recipe import Recipe
from mmpll.fitting.result import FitResult
from mmpll.fitting.samples import LabelledSamples
from mmpll.models import PLLClassifier
from mmpll.ownership import write_output
from mmpll.runs import RunDirectory


def fit_with_estimator(
    cfg: Config, run: RunDirectory, samples: LabelledSamples, recipe: Recipe, nproc: int
) -> FitResult:
    """Resolve the labels, and write the run's config, checkpoint and export.

    Args:
        cfg: The result of ``build_config``, whose model receives the estimator's parameters.
        run: The run directory.
        samples: The training and validation samples.
        recipe: The settings.
        nproc: The number of processes that extract the features.

    Returns:
        The resolved labels and the held-out logits.
    """
    classes, input_shape = samples.labels.classes, samples.get_input_shape(recipe)
    cfg = RunConfig(cfg.to_dict())
    prepared = build_classifier(recipe.backbone, input_shape, len(classes), cfg.model.get('frozen'))
    features, validation_features = np.split(
        samples.load_features(recipe, prepared, nproc), [len(samples.labels)]
    )
    network, resolved, logits = fit_annotations(
        features,
        samples.annotations,
        samples.group_ids,
        recipe.hidden_channels or 0,
        recipe.epochs,
        recipe.seed,
    )
    history = [{'epoch': index + 1, 'loss': loss} for index, loss in enumerate(network.losses)]
    if samples.validation:
        predictions = network.compute_logits(validation_features).argmax(axis=1)
        is_correct = predictions == samples.validation.mask().argmax(axis=1)
        history[-1]['accuracy'] = 100 * float(is_correct.mean())

    model, preprocessing = prepared
    _load_network(model.cpu(), network)
    if samples.input_type == 'vector':
        preprocessing = {
            'to_rgb': False,
            'mean': network.mean.tolist(),
            'std': network.scale.tolist(),
        }
    cfg.work_dir = str(run.path)
    cfg.model.update(data_preprocessor=preprocessing, input_shape=input_shape)
    cfg.model.head = {'num_classes': len(classes)}
    _write_model(cfg, run, model, recipe.epochs, classes)
    with (
        write_output(run.held_out_logits, 'run', skip_conflict=True) as path,
        path.open('wb') as file,
    ):
        np.save(file, logits.astype(np.float16))
    metadata = {
        'classes': classes,
        'input_shape': input_shape,
        'input_type': samples.input_type,
        'preprocessing': preprocessing,
    }
    write_export(model, cfg, metadata, 1.0, run.export)
    return FitResult(logits, resolved, recipe.epochs, None, history, samples.group_ids)


@torch.no_grad()
def _load_network(model: PLLClassifier, network: Network) -> None:
    """Copy the parameters into the model's adapter or ``VectorMLP``, and into its head."""
    trainable = model.adapter or model.backbone
    hidden = [module for module in trainable.modules() if isinstance(module, torch.nn.Linear)]
    for layer, (weight, bias) in zip([*hidden, model.head.fc], network.layers, strict=True):
        layer.load_state_dict({'weight': torch.from_numpy(weight), 'bias': torch.from_numpy(bias)})
    if model.adapter:
        norm: Any = model.adapter.norm
        norm.running_mean.copy_(torch.from_numpy(network.mean))
        norm.running_var.copy_(torch.from_numpy(network.scale**2))
        # Batch normalization adds eps to the variance, which matters for nearly constant features.
        hidden[0].weight *= torch.from_numpy(np.sqrt(1 + norm.eps / network.scale**2))


def _write_model(
    cfg: Config, run: RunDirectory, model: PLLClassifier, epochs: int, classes: list[str]
) -> None:
    with write_output(run.config, 'run', skip_conflict=True) as path:
        path.write_text(cfg.pretty_text, encoding='utf-8')
    meta = {'epoch': epochs, 'dataset_meta': {'classes': classes}}
    write_checkpoint(run.get_checkpoint(epochs), meta, model.state_dict())
    with write_atomically(run.checkpoint_pointer) as path:
        path.write_text(str(run.get_checkpoint(epochs)), encoding='utf-8')
