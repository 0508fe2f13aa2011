"""Export of ``train`` runs. It is done on demand, so an export is never stale."""

import tempfile

from mmpll.deploy.export import write_export
from mmpll.devices import use_device
from mmpll.engine.clean_pass import get_classifier
from mmpll.engine.config.loading import build_runner, load_config, make_evaluation_config
from mmpll.errors import InputError
from mmpll.runs import ExportDirectory, RunDirectory


def is_training_run(run: RunDirectory) -> bool:
    """Return whether ``train`` created the run and saved its config."""
    return run.read_run_type() == 'train' and run.config.is_file()


def export_last_checkpoint(run: RunDirectory, export: ExportDirectory) -> None:
    """Export the last checkpoint of a finished ``train`` run, with a temperature of 1.

    Args:
        run: The run to export.
        export: The output paths, which may be outside the run directory.

    Raises:
        InputError: If the run has not finished, or its model cannot be exported.
    """
    if not run.metrics.exists():
        raise InputError(f'{run.path} has not finished. Resume its training first.')
    checkpoint = run.read_checkpoint_pointer()
    if checkpoint is None:
        raise InputError(f'{run.checkpoint_pointer} is missing. Write the checkpoint name to it.')
    # Only an out_dir is outside the run. A path into a run directory is from before a move or copy.
    is_in_a_run = RunDirectory(checkpoint.parent).checkpoint_pointer.exists()
    if is_in_a_run or (run.path / checkpoint.name).exists():
        checkpoint = run.path / checkpoint.name
    training_cfg = load_config(run.config)
    cfg = make_evaluation_config(training_cfg, checkpoint)
    cfg.test_dataloader = cfg.test_cfg = cfg.test_evaluator = cfg.visualizer = None
    cfg.custom_hooks, cfg.default_hooks, cfg.log_level = [], {}, 'ERROR'
    with use_device('cpu'), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cfg.work_dir:
        runner = build_runner(cfg)
        runner.load_or_resume()
        training_cfg.model = runner.cfg.model
        write_export(get_classifier(runner), training_cfg, runner.dataset_metadata, 1.0, export)
