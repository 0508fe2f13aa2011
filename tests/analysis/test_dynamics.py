import json
import math
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.text import Text
from mmengine.hooks import Hook
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import mmpll
from mmpll.cli import main
from mmpll.engine import DynamicsHook, NESelectiveHook
from mmpll.engine.config.loading import build_runner
from mmpll.errors import Interrupted
from mmpll.state import candidate_sets

from support import (
    CC,
    CONFIGS,
    NEPLL,
    assert_identical,
    format_cfg_options,
    load_last_checkpoint,
    load_training_state,
    make_tiny_config,
    run_command,
)

SAMPLE_COUNT, THRESHOLD, BINS = 48, 0.9, 10
FAST_OPTIONS = {'train_dataloader.batch_size': 16, 'test_dataloader': None, 'test_evaluator': None}
SETTINGS = {'ne_threshold': THRESHOLD, 'bins': BINS, 'feature_samples': 16}
DYNAMICS_OPTIONS = {'default_hooks.dynamics': {'type': 'DynamicsHook', **SETTINGS}}
# The running threshold then admits rows within the three steps of an epoch.
LOW_MOMENTUM = {'custom_hooks.0.momentum': 0.1}


def make_config(config, directory, options=None):
    cfg = make_tiny_config(
        config,
        FAST_OPTIONS | (LOW_MOMENTUM if config == NEPLL else {}) | (options or {}),
        SAMPLE_COUNT,
    )
    cfg.work_dir, cfg.test_cfg = str(Path(directory).absolute()), None
    return cfg


def train(cfg, *hooks, labels=lambda true_labels: true_labels):
    runner = build_runner(cfg)
    samples = runner.train_dataloader.dataset.samples
    samples.true_labels = labels(samples.true_labels)
    for hook in hooks:
        runner.register_hook(hook)
    runner.train()
    return runner


def load_records(directory):
    return json.loads(Path(directory, 'dynamics.json').read_text())['records']


def load_features(directory):
    with np.load(Path(directory, 'features.npz')) as arrays:
        return dict(arrays)


class EpochStateRecorder(Hook):
    """Records the state that each epoch's record must summarize."""

    priority = 'LOW'

    def __init__(self):
        self.epochs, self._rows = [], []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        ids, targets, selected = runner.model.last_targets
        if selected is not None:
            columns = ids.tolist(), targets.argmax(1).tolist(), selected.tolist()
            self._rows += zip(*columns, strict=True)

    def after_train_epoch(self, runner):
        snapshot = {'rows': self._rows}
        if table := runner.model.state.get('confidence'):
            snapshot['confidence'] = table.read(torch.arange(SAMPLE_COUNT)).tolist()
        for hook in runner.hooks:
            if isinstance(hook, NESelectiveHook) and hook.stage:
                for name in ('well_resolved', 'class_thresholds', 'running_thresholds'):
                    snapshot[name] = getattr(hook, name)[0].tolist()
        self.epochs.append(snapshot)
        self._rows = []


@pytest.fixture(scope='module')
def nepll_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp('runs')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv('MMPLL_CACHE', str(directory / 'cache'))
        patch.setattr(candidate_sets, '_MAX_BLOCK_ELEMENTS', 320)  # 32 rows, and then 16
        patch.setattr(torch.backends.cudnn, 'deterministic', True)
        runner = train(
            make_config(NEPLL, 'nepll', DYNAMICS_OPTIONS), recorder := EpochStateRecorder()
        )
    return runner, recorder


def compute_percentage(flags):
    return 100 * sum(flags) / len(flags) if flags else None


def assert_record_summarizes(record, confidence, dataset):
    sizes, true_labels = dataset.candidates.sizes.tolist(), dataset.samples.true_labels
    entropy = [
        -sum(p * math.log(p) for p in row if p) / math.log(size) if size > 1 else 0
        for row, size in zip(confidence, sizes, strict=True)
    ]
    correct = [
        row.index(max(row)) == label for row, label in zip(confidence, true_labels, strict=True)
    ]
    pairs = list(zip(entropy, correct, strict=True))
    expected = {
        'mean_ne': sum(entropy) / len(entropy),
        'accuracy': compute_percentage(correct),
        'well/share': compute_percentage([ne < THRESHOLD for ne in entropy]),
        'under/share': compute_percentage([ne >= THRESHOLD for ne in entropy]),
        'well/accuracy': compute_percentage(
            [is_correct for ne, is_correct in pairs if ne < THRESHOLD]
        ),
        'under/accuracy': compute_percentage(
            [is_correct for ne, is_correct in pairs if ne >= THRESHOLD]
        ),
    }
    assert {key: record[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    for prefix, outcomes in [('', (True, False)), ('right/', (True,)), ('wrong/', (False,))]:
        bin_indices = [
            min(BINS - 1, int(ne * BINS)) for ne, is_correct in pairs if is_correct in outcomes
        ]
        assert record[f'{prefix}histogram'] == [bin_indices.count(index) for index in range(BINS)]


def assert_counts(record, name, rows, selected_rows, true_labels):
    correct = [label == true_labels[index] for index, label, _ in selected_rows]
    recorded = record[f'{name}/share'], record[f'{name}/precision']
    assert recorded == pytest.approx(
        (100 * len(selected_rows) / len(rows), compute_percentage(correct)), abs=1e-2
    )


def compute_unaugmented_outputs(runner):
    model, dataset = runner.model.eval(), runner.train_dataloader.dataset
    images = torch.stack(
        [torch.from_numpy(dataset.samples[index]['img']) for index in range(SAMPLE_COUNT)]
    )
    with torch.no_grad():
        pooled, logits = model.run(model.data_preprocessor.normalize(images[:, None]))
    return pooled.cpu(), logits.cpu().masked_fill(~dataset.candidates[:], -math.inf).softmax(1)


def test_nepll_records_match_reference_computation(nepll_run):
    runner, recorder = nepll_run
    dataset, recorded = runner.train_dataloader.dataset, load_records(runner.work_dir)
    true_labels = dataset.samples.true_labels
    assert [record['epoch'] for record in recorded] == [1, 2, 3]
    for record, snapshot in zip(recorded, recorder.epochs, strict=True):
        assert_record_summarizes(record, snapshot['confidence'], dataset)
    for record, snapshot in zip(recorded[1:], recorder.epochs[1:], strict=True):
        rows, well_resolved = snapshot['rows'], snapshot['well_resolved']
        selected = [row for row in rows if row[2]]
        assert_counts(record, 'selected', rows, selected, true_labels)
        assert_counts(
            record, 'clean_pass', rows, [row for row in rows if well_resolved[row[0]]], true_labels
        )
        assert_counts(
            record, 'admitted', rows, [r for r in selected if not well_resolved[r[0]]], true_labels
        )
        assert record['class_thresholds'] == pytest.approx(snapshot['class_thresholds'], rel=1e-4)
    warm_up, selection, thresholding = recorded
    assert not {'selected/share', 'class_thresholds'} & warm_up.keys()
    assert selection['admitted/share'] == 0 < thresholding['admitted/share']
    assert 'running_threshold' not in selection
    assert thresholding['running_threshold'] == pytest.approx(
        snapshot['running_thresholds'], rel=1e-4
    )
    assert 0 < thresholding['well/share'] < 100


def test_stored_features_match_evenly_spaced_unaugmented_images(nepll_run):
    runner, _ = nepll_run
    stored, (pooled, confidence) = (
        load_features(runner.work_dir),
        compute_unaugmented_outputs(runner),
    )
    assert stored['sample_ids'].tolist() == list(range(0, SAMPLE_COUNT, 3))
    np.testing.assert_allclose(stored['features'], pooled[::3], atol=1e-2)
    assert stored['resolved_labels'].tolist() == confidence[::3].argmax(1).tolist()
    true_labels = runner.train_dataloader.dataset.samples.true_labels
    assert stored['true_labels'].tolist() == true_labels[::3].tolist()


def test_hook_without_stored_confidences_runs_inference_and_leaves_training_unchanged():
    config = CONFIGS / 'crosel/crosel_small-cnn_fashion-mnist-id.py'
    options = {'model.method.memory': 1, 'model.method.threshold': 0.1}
    sparse = options | DYNAMICS_OPTIONS | {'default_hooks.dynamics.interval': 2}
    runner = train(make_config(config, 'with_hook', sparse), recorder := EpochStateRecorder())
    train(make_config(config, 'without_hook', options))
    assert_identical(load_training_state('with_hook'), load_training_state('without_hook'))

    dataset, (middle, last) = runner.train_dataloader.dataset, load_records('with_hook')
    assert (middle['epoch'], last['epoch']) == (2, 3)
    assert_record_summarizes(last, compute_unaugmented_outputs(runner)[1].tolist(), dataset)
    rows = recorder.epochs[-1]['rows']
    selected = [row for row in rows if row[2]]
    assert_counts(last, 'selected', rows, selected, dataset.samples.true_labels)
    assert selected and 'clean_pass/share' not in last


def test_hook_and_true_labels_do_not_affect_training(nepll_run):
    original = nepll_run[0].work_dir
    train(make_config(NEPLL, 'without_hook'))
    train(make_config(NEPLL, 'unlabelled', DYNAMICS_OPTIONS), labels=lambda true_labels: None)
    for directory in ('without_hook', 'unlabelled'):
        assert_identical(load_training_state(directory), load_training_state(original))
    true_label_keys = re.compile('accuracy|precision|right/|wrong/')
    assert load_records('unlabelled') == [
        {key: value for key, value in record.items() if not true_label_keys.search(key)}
        for record in load_records(original)
    ]
    assert load_features('unlabelled').keys() == load_features(original).keys() - {'true_labels'}


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


def test_hook_step_has_no_host_synchronization(nepll_run, monkeypatch):
    runner, _ = nepll_run
    hook = next(hook for hook in runner.hooks if isinstance(hook, DynamicsHook))
    for name in ('cpu', 'numpy', 'tolist'):
        monkeypatch.setattr(torch.Tensor, name, None)
    with OperatorRecorder() as log:
        hook.after_train_iter(runner, 0)
    assert 'argmax' in log.names
    assert not {'_local_scalar_dense', 'nonzero', 'masked_select', '_to_copy'} & {*log.names}


class InterruptHook(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if (runner.epoch, batch_idx) == (2, 0):
            signal.raise_signal(signal.SIGTERM)


def test_resume_within_epoch_gives_identical_records(nepll_run):
    with pytest.raises(Interrupted):
        train(make_config(NEPLL, 'run', DYNAMICS_OPTIONS), InterruptHook())
    assert Path('run/epoch_2+1.pth').exists() and len(load_records('run')) == 2
    mmpll.train('run/config.py', resume=True)
    assert load_records('run') == load_records(nepll_run[0].work_dir)
    assert_identical(load_features('run'), load_features(nepll_run[0].work_dir))


def test_resume_from_earlier_checkpoint_drops_later_records(nepll_run):
    shutil.copytree(nepll_run[0].work_dir, 'run')
    resume_options = DYNAMICS_OPTIONS | {'resume': True, 'load_from': 'run/epoch_1.pth'}
    with pytest.raises(Interrupted):
        train(make_config(NEPLL, 'run', resume_options), InterruptHook())
    assert load_records('run') == load_records(nepll_run[0].work_dir)[:2]
    assert not Path('run/features.npz').exists()
    mmpll.train(make_config(NEPLL, 'elsewhere', DYNAMICS_OPTIONS), resume='run/epoch_2.pth')
    assert load_records('elsewhere') == load_records(nepll_run[0].work_dir)


def test_resume_from_checkpoint_without_hook_state_keeps_records(nepll_run):
    shutil.copytree(nepll_run[0].work_dir, 'run')
    checkpoint = torch.load('run/epoch_2.pth', weights_only=True)
    del checkpoint['dynamics_hook']
    torch.save(checkpoint, 'run/epoch_2.pth')
    mmpll.train('run/config.py', resume='run/epoch_2.pth')
    assert load_records('run') == load_records(nepll_run[0].work_dir)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason='two ranks need a GPU each')
def test_hook_on_two_ranks_sums_counts_and_saves_them_within_epoch():
    options = {'train_dataloader.batch_size': 8, 'default_hooks.checkpoint.by_epoch': False}
    mmpll.train(make_config(NEPLL, 'run', options), dynamics=True, nproc=2)
    checkpoint = torch.load('run/iter_4.pth', weights_only=True)
    assert checkpoint['dynamics_hook']['counts'][0, 0] == 16
    well_resolved = load_last_checkpoint('run')['ne_selective_hook']['well_resolved'][0]
    selected_percentage = load_records('run')[-1]['clean_pass/share']
    assert selected_percentage == pytest.approx(
        compute_percentage(well_resolved.tolist()), rel=1e-4
    )
    assert load_features('run')['sample_ids'].tolist() == list(range(SAMPLE_COUNT))


@pytest.mark.parametrize(
    'overrides',
    [
        {'default_hooks.dynamics.bins': 4},
        {'custom_hooks': [{'type': 'DynamicsHook', 'bins': 4}]},
    ],
)
def test_dynamics_flag_keeps_hook_settings_from_config(overrides):
    make_config(CC, 'run', overrides).dump('cc.py')
    assert (
        main(['train', 'cc.py', '--dynamics', *format_cfg_options({'train_cfg.max_epochs': 1})])
        == 0
    )
    assert [len(record['histogram']) for record in load_records('run')] == [4]


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'default_hooks.dynamics.interval': 0.5}, 'interval must be an integer'),
        ({'default_hooks.dynamics.ne_threshold': 2}, 'ne_threshold must be a number from 0 to 1'),
        ({'custom_hooks': [{'type': 'DynamicsHook'}]}, 'two DynamicsHooks'),
    ],
)
def test_hook_with_invalid_setting_is_rejected(options, message):
    with pytest.raises(mmpll.InputError, match=message):
        mmpll.train(make_config(CC, 'run', DYNAMICS_OPTIONS | options))


@pytest.fixture
def saved_figures(monkeypatch):
    """Collect the saved figures by name. The files are empty, because rendering is slow."""
    figures = {}

    def record_figure(figure, path, format):
        directory, name = re.search(r'plots/(.*?)\.(\w+)\.', path.as_posix()).groups()
        figures[directory + name] = figure
        path.touch()

    monkeypatch.setattr(Figure, 'savefig', record_figure)
    return figures


def copy_dynamics(run, directory, key_filter=lambda key: True, **changes):
    document = json.loads(Path(run.work_dir, 'dynamics.json').read_text())
    document['records'] = [
        {key: value for key, value in record.items() if key_filter(key)}
        for record in document['records']
    ]
    Path(directory).mkdir(parents=True)
    Path(directory, 'dynamics.json').write_text(json.dumps(document | changes))
    return directory


def find_texts(figure):
    return [text for text in figure.findobj(Text) if text.get_text()]


def test_plot_command_writes_every_figure_without_importing_torch(nepll_run):
    code = 'import sys; from mmpll.cli import main; main(sys.argv[1:]); print(*sys.modules)'
    result = run_command(sys.executable, '-c', code, 'plot', nepll_run[0].work_dir, '--out', 'out')
    assert not result.stderr
    *files, modules = result.stdout.splitlines()
    assert not {'torch', 'mmengine'} & {*modules.split()}
    names = 'mean_ne disambiguation selection running_threshold ne_histograms class_thresholds tsne'
    assert files == [
        f'out/{name}.{extension}' for name in names.split() for extension in ('png', 'pdf')
    ]
    assert all(Image.open(path).width > 600 for path in files[::2])
    assert all(Path(path).read_bytes().startswith(b'%PDF') for path in files[1::2])


def test_plot_of_several_runs_shares_axes_and_does_not_parse_names_as_math(
    nepll_run, saved_figures
):
    names = ['_a/seed', r'$\oops$/seed']
    mmpll.plot([copy_dynamics(nepll_run[0], name) for name in names], epochs=[2, 99])
    curves = [line for line in saved_figures['mean_ne'].axes[0].lines if len(line.get_xdata()) == 3]
    expected = [record['mean_ne'] for record in load_records(nepll_run[0].work_dir)]
    assert [line.get_ydata().tolist() for line in curves] == [expected, expected]
    assert [text.get_text() for text in saved_figures['mean_ne'].legends[0].texts] == names
    assert not any(text.get_parse_math() for text in find_texts(saved_figures['mean_ne']))
    histograms = saved_figures['_a/seed/ne_histograms'].axes
    assert [axes.get_title() for axes in histograms] == ['Epoch 2', 'Epoch 3']
    correct = histograms[1].patches[0].get_data().values
    assert correct.tolist() == load_records(nepll_run[0].work_dir)[2]['right/histogram']


def test_plot_without_true_labels_omits_accuracy_panels(nepll_run, saved_figures):
    copy_dynamics(
        nepll_run[0],
        'run',
        key_filter=lambda key: not re.search('accuracy|precision|right|wrong', key),
    )
    stored = load_features(nepll_run[0].work_dir)
    del stored['true_labels']
    np.savez('run/features.npz', **stored)
    assert not mmpll.plot('run').notes
    assert [len(saved_figures[name].axes) for name in ('disambiguation', 'selection', 'tsne')] == [
        1,
        1,
        1,
    ]
    words = ' '.join(
        text.get_text() for figure in saved_figures.values() for text in find_texts(figure)
    )
    assert not re.search('accuracy|precision|Rightly|True', words)


def test_plot_with_hundreds_of_classes_truncates_class_labels(nepll_run, saved_figures):
    classes, last = (
        [f'_${index}^$' for index in range(300)],
        load_records(nepll_run[0].work_dir)[-1],
    )
    last['class_thresholds'] = [index / 300 for index in range(300)]
    copy_dynamics(nepll_run[0], 'run', classes=classes, records=[last])
    values = np.random.default_rng(0).normal(size=(30, 4))
    np.savez('run/features.npz', features=values, resolved_labels=np.arange(0, 300, 10))
    mmpll.plot('run')
    tick_labels = [
        label.get_text() for label in saved_figures['class_thresholds'].axes[1].get_yticklabels()
    ]
    assert tick_labels == classes[:-11:-1]
    legend = [text.get_text() for text in saved_figures['tsne'].legends[0].texts]
    assert legend == [*classes[:190:10], '11 more']


def test_plot_with_identical_features_adds_note(nepll_run, saved_figures):
    copy_dynamics(nepll_run[0], 'run')
    np.savez('run/features.npz', features=np.ones((8, 4)), resolved_labels=np.zeros(8, int))
    assert 'all alike' in str(mmpll.plot('run'))


def test_plot_of_invalid_directory_raises_with_hint(nepll_run):
    Path('empty').mkdir()
    Path(copy_dynamics(nepll_run[0], 'truncated'), 'dynamics.json').write_text('{"format_')
    Path(copy_dynamics(nepll_run[0], 'corrupted'), 'features.npz').write_text('text')
    for directory, message in [
        ('missing', 'is not a directory'),
        ('empty', '`dynamics=True`'),
        (copy_dynamics(nepll_run[0], 'no_records', records=[]), 'no records yet'),
        (copy_dynamics(nepll_run[0], 'future', format_version=2), 'Upgrade mmpll'),
        ('truncated', r'dynamics\.json cannot be read'),
        ('corrupted', r'features\.npz cannot be read'),
    ]:
        with pytest.raises(mmpll.InputError, match=message):
            mmpll.plot(directory)
    with pytest.raises(mmpll.InputError, match=r'Cannot write .* a writable directory'):
        mmpll.plot(nepll_run[0].work_dir, out='truncated/dynamics.json')
