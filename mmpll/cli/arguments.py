"""The argument parser.

Each argument's ``dest`` is a parameter of the command's API function. Omitted arguments are not
passed, so the function's signature defines the defaults.
"""

from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

from mmpll.errors import InputError


def build_parser() -> ArgumentParser:
    """Build the parser, with one subparser per command.

    Returns:
        A parser whose namespace contains ``command``, that subparser's ``actions``, and only the
        arguments that were passed.
    """
    parser = ArgumentParser('mmpll', description='Train image classifiers from partial labels.')
    commands = parser.add_subparsers(dest='command', required=True)
    for name, summary, add_arguments in [
        ('demo', 'train on a bundled dataset, without downloads', _add_demo_arguments),
        ('check', 'validate a label file and its images', _add_check_arguments),
        ('fit', 'train on partial labels, resolve them and write a report', _add_fit_arguments),
        ('predict', "classify images or vectors with a run's model", _add_predict_arguments),
        ('extract-features', 'compute a feature vector per image', _add_extraction_arguments),
        ('report', 'regenerate the HTML report of a fit run', _add_run_argument),
        ('export', "export a run's model to mmpretrain and ONNX", _add_run_argument),
        ('config', 'list the built-in configs, or print a merged config', _add_config_arguments),
        ('train', 'train and evaluate the model of a config', _add_train_arguments),
        ('test', "evaluate a checkpoint on a config's test set", _add_test_arguments),
        ('compare', 'compare methods on identical candidate sets', _add_compare_arguments),
        ('plot', 'plot the training dynamics of runs', _add_plot_arguments),
    ]:
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS
        )
        add_arguments(command.add_argument)
        command.set_defaults(actions=command._actions)
    # The hints of these commands say how to repeat the command that created the run.
    for name, creator in [('plot', 'train'), ('report', 'fit')]:
        command = commands.choices[name]
        command.set_defaults(actions=commands.choices[creator]._actions + command._actions)
    return parser


def parse_overrides(pairs: list[str]) -> dict[str, Any]:
    """Parse ``KEY=VALUE`` strings with the syntax of mmengine's ``DictAction``.

    Args:
        pairs: The strings. A value that contains spaces, but no commas, opening brackets or
            quotes, is used verbatim.

    Returns:
        The parsed values by dotted key.

    Raises:
        InputError: If a string has no ``=``, or its brackets are unbalanced.

    Example:
        >>> parse_overrides(['train_cfg.max_epochs=10', 'work_dir=my run'])
        {'train_cfg.max_epochs': 10, 'work_dir': 'my run'}
    """
    from mmengine import DictAction

    overrides = {}
    for pair in pairs:
        key, separator, value = pair.partition('=')
        if not separator:
            raise InputError(f'--cfg-options takes KEY=VALUE, not {pair!r}.')
        # mmengine's parser removes all spaces, which would corrupt a path.
        is_string = ' ' in value.strip() and not any(character in value for character in ',[(\'"')
        try:
            overrides[key] = value if is_string else DictAction._parse_iterable(value)
        except AssertionError as error:
            raise InputError(f'--cfg-options {pair}: {error}') from error
    return overrides


class _StoreOnceAction(Action):
    """Reject a repeated option, whose earlier values argparse would silently discard."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f'{option} takes one file. Merge the files into one.')
        setattr(namespace, self.dest, value)


class _IgnoreAction(Action):
    """Accept and ignore an option, for compatibility with mmpretrain's scripts."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        pass


class _GridAction(Action):
    """Collect ``KEY=V1,V2`` arguments into a dict of lists."""

    def __call__(self, parser: Any, namespace: Any, pairs: Any, option: Any = None) -> None:
        try:
            parsed = parse_overrides(pairs)
        except InputError:
            parser.error(f'{option} takes KEY=V1,V2,..., not {" ".join(pairs)!r}.')
        grid = {key: value if isinstance(value, list) else [value] for key, value in parsed.items()}
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | grid)


class _LabelFilesAction(Action):
    """Store one ``FILE``, or collect ``COLUMN=FILE`` arguments into a dict."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        column, separator, file = value.partition('=')
        has_column = separator and not Path(value).exists()
        previous = getattr(namespace, self.dest, {})
        if previous and not (has_column and isinstance(previous, dict) and column not in previous):
            parser.error(f'{option} takes one FILE, or one COLUMN=FILE per column.')
        setattr(namespace, self.dest, {**previous, column: file} if has_column else value)


def _add_demo_arguments(add: Any) -> None:
    add('--out', metavar='RUN', help='run directory (default: work_dirs/demo)')
    _add_device_argument(add)


def _add_check_arguments(add: Any) -> None:
    add('--export', metavar='CLEAN.csv', help='write the normalized labels to this CSV file')
    add('--no-images', dest='open_images', action='store_false', help='skip image validation')
    _add_label_arguments(add)


def _add_fit_arguments(add: Any) -> None:
    add('--out', required=True, metavar='RUN', help='run directory: new or empty, unless resuming')
    add('--features', metavar='FILE', help='.npz, .npy or .parquet vectors that replace the images')
    methods = 'built-in method or .py config (default: estimator; rivals if the backbone trains)'
    add('--method', metavar='NAME', help=methods)
    backbones = 'small-cnn, timm/NAME, an mmpretrain model or a config; for vectors, mlp or linear'
    add('--backbone', metavar='NAME', help=backbones)
    add(
        '--freeze',
        action=BooleanOptionalAction,
        help='freeze the backbone (default: if pretrained)',
    )
    add('--image-size', type=int, metavar='N', help='input height and width in pixels')
    add('--epochs', type=int, metavar='N', help='maximum number of epochs')
    add('--seed', type=int, metavar='N', help='random seed (default: 0)')
    _add_device_argument(add)
    _add_nproc_argument(add)
    add('--validation', metavar='FILE', help='true labels of other samples, never trained on')
    add('--resume', action='store_true', help='resume an interrupted run')
    _add_label_arguments(add)


def _add_label_arguments(add: Any) -> None:
    add('labels', metavar='LABELS', help='label file, or directory with one subdirectory per class')
    add('--images', metavar='DIR', help="image root (default: the label file's directory)")
    add('--hierarchy', metavar='FILE', help='mapping from coarse labels to classes')
    add('--classes', metavar='FILE', help='class names in index order, one per line')
    add('--corrections', action=_StoreOnceAction, metavar='FILE', help='overrides rows of LABELS')
    for role in ('image', 'annotator', 'group'):
        add(f'--{role}-column', metavar='NAME', help=f'{role} column (default: inferred)')
    add('--label-column', action='append', metavar='NAME', help='label column (repeatable)')
    add('--columns-are', metavar='ROLE', help='classes, annotators, candidates or samples')
    add('--separator', metavar='TEXT', help='candidate separator within a cell, in addition to |')
    add('--sheet', metavar='NAME', help='worksheet to read from a workbook')


def _add_run_argument(add: Any) -> None:
    add('run', metavar='RUN', help='directory of a finished run')


def _add_predict_arguments(add: Any) -> None:
    _add_run_argument(add)
    add('images', metavar='IMAGES', help='image, directory, or file of feature vectors')
    add('--out', metavar='PREDICTIONS.csv', help='output file (default: print the predictions)')
    add('--coverage', type=float, metavar='P', help='prediction set probability (default: 0.95)')
    _add_device_argument(add)


def _add_extraction_arguments(add: Any) -> None:
    add('paths', metavar='IMAGES', help='image, or directory to search recursively')
    add('--out', required=True, metavar='FEATURES.npz', help='output file')
    add('--backbone', metavar='NAME', help='timm/NAME, an mmpretrain model or a config')
    add('--image-size', type=int, metavar='N', help='input height and width (default: 224)')
    description = 'values to scale to 0 and 255 in images of more than 8 bits (default: measured)'
    add('--intensity-range', nargs=2, type=float, metavar=('LOW', 'HIGH'), help=description)
    _add_device_argument(add)
    _add_nproc_argument(add)


def _add_config_arguments(add: Any) -> None:
    add('name', nargs='?', metavar='CONFIG', help='config file, or built-in name (mmpll::...)')
    _add_cfg_options_argument(add)


def _add_train_arguments(add: Any) -> None:
    _add_runner_arguments(add)
    add('--work-dir', metavar='RUN', help='run directory (default: under work_dirs/)')
    add('--resume', nargs='?', const=True, metavar='CHECKPOINT', help='resume (default: latest)')
    add('--candidates', metavar='FILE', help="label file that replaces the config's candidate sets")
    add('--dynamics', action='store_true', help='record training dynamics for `mmpll plot`')
    add('--auto-scale-lr', action='store_true', help='scale the learning rate by the batch size')
    add('--no-validate', dest='validate', action='store_false', help='skip the validation loop')
    add('--no-persistent-workers', action=_IgnoreAction, nargs=0, help='ignored: always the case')


def _add_plot_arguments(add: Any) -> None:
    add('runs', nargs='+', metavar='RUN', help='run directory of `mmpll train --dynamics`')
    add('--out', metavar='DIR', help='directory (default: RUN/plots; work_dirs/plots if several)')
    add('--epochs', nargs='+', type=int, metavar='N', help='epochs to plot histograms for')


def _add_test_arguments(add: Any) -> None:
    _add_runner_arguments(add)
    add('checkpoint', metavar='CHECKPOINT', help='checkpoint file to evaluate')
    add('--out', metavar='FILE', help='output file for the predictions or the metrics')
    add('--out-item', choices=['pred', 'metrics'], help='content of --out (default: pred)')
    add('--work-dir', metavar='DIR', help='log directory (default: discard the log)')
    add('--tta', action='store_true', help='test-time augmentation (default: horizontal flip)')
    add('--show-dir', metavar='DIR', help='output directory for images annotated with predictions')
    add('--show', action='store_true', help='display the annotated images in a window')
    add('--interval', type=int, metavar='N', help='visualize every Nth sample (default: 1)')
    add('--wait-time', type=float, metavar='SECONDS', help='display time per image (default: 2)')


def _add_compare_arguments(add: Any) -> None:
    list_kwargs = {'nargs': '+', 'action': 'extend'}
    grid_kwargs = {'nargs': '+', 'action': _GridAction, 'metavar': 'KEY=V1,V2'}
    add('configs', nargs='+', metavar='CONFIG', help='one config per column, or one table file')
    add('--out', metavar='DIR', help='output directory (default: work_dirs/compare)')
    add('--methods', **list_kwargs, metavar='NAME', help='methods or method configs, one per row')
    add('--columns', **list_kwargs, metavar='NAME', help="subset of the table file's columns")
    add('--seeds', **list_kwargs, type=int, metavar='N', help="default: the table's, or 0 1 2")
    add('--candidates', action=_LabelFilesAction, metavar='[COLUMN=]FILE', help='label file to use')
    _add_cfg_options_argument(add)
    add('--sweep', **grid_kwargs, help='add one row per combination of values')
    add('--tune', **grid_kwargs, help='grid search for each row, selected without true labels')
    metrics = 'covering_rate (default) or approximated_accuracy'
    add('--select-by', metavar='SCORE', help=f'--tune metric: {metrics}')
    add('--against', metavar='ROW', help="t-test baseline (default: each column's best row)")
    add('--no-supervised', dest='supervised', action='store_false', help='omit the supervised row')
    add('--jobs', type=int, metavar='N', help='concurrent runs (default: one per GPU or CPU core)')
    _add_device_argument(add)
    add('--dry-run', action='store_true', help='list the runs without training')


def _add_runner_arguments(add: Any) -> None:
    add('config', metavar='CONFIG', help='config file, or a name that `mmpll config` lists')
    _add_cfg_options_argument(add)
    add('--amp', action='store_true', help='use automatic mixed precision')
    add('--no-pin-memory', dest='pin_memory', action='store_false', help='disable pinned memory')
    _add_device_argument(add)
    _add_nproc_argument(add)
    # torch.distributed.launch passes this flag, and also sets LOCAL_RANK.
    add('--local-rank', '--local_rank', action=_IgnoreAction, help=SUPPRESS)
    launchers = ['none', 'pytorch', 'slurm', 'mpi']
    add('--launcher', choices=launchers, help='job launcher (default: none)')


def _add_device_argument(add: Any) -> None:
    add('--device', metavar='NAME', help='cpu, cuda or cuda:N (default: cuda if it is usable)')


def _add_nproc_argument(add: Any) -> None:
    add('--nproc', type=int, metavar='N', help='processes on this node, one per GPU (default: 1)')


def _add_cfg_options_argument(add: Any) -> None:
    description = 'config overrides, such as train_cfg.max_epochs=10'
    add('--cfg-options', nargs='+', action='extend', metavar='KEY=VALUE', help=description)
