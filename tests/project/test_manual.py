"""Run the commands and code examples of the documentation verbatim."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import mmpll
from mmpll.cli.arguments import build_parser, parse_overrides
from mmpll.engine.config.loading import load_config
from mmpll.labels import read_csv, write_csv

from method_harness import EXAMPLE_LOGITS, MethodHarness, assert_near
from support import (
    CONFIGS,
    DATASET,
    ROOT,
    require_hub_model,
    run_command,
    train_runner,
    write_image_directory,
)


def read_code_blocks(page, language):
    return re.findall(rf'```{language}\n(.*?)```', (ROOT / 'docs' / page).read_text(), re.DOTALL)


def find_code_block(page, marker):
    """Return the only Python block of ``page`` that contains ``marker``."""
    matches = [code for code in read_code_blocks(page, 'python') if marker in code]
    assert len(matches) == 1, f'{len(matches)} Python blocks of {page} contain {marker!r}, not 1'
    return matches[0]


def run_script(commands):
    script = '\n'.join(['set -e', 'mmpll() { "$PYTHON" -m mmpll "$@"; }', *commands])
    return run_command('bash', '-c', script)


@pytest.mark.slow
def test_tutorial_and_export_examples_predict_the_expected_labels(capsys):
    require_hub_model('vit_small_patch14_dinov2.lvd142m')
    shutil.copytree(ROOT / 'docs/flowers', 'docs/flowers')
    result = run_script(read_code_blocks('tutorial.md', 'sh'))
    assert result.returncode == 0, result.stderr
    predictions = read_csv('work_dirs/predictions.csv')
    assert len(predictions) == 20
    assert np.mean([row['image'].startswith(row['label']) for row in predictions]) >= 0.85

    Path('RUN').symlink_to('work_dirs/flowers-2')
    shutil.copy('docs/flowers/new/sunflower-1.jpg', 'photo.jpg')
    for code in [*read_code_blocks('tutorial.md', 'python'), *read_code_blocks('fit.md', 'python')]:
        exec(code, {})
    # The inferencer prints its progress bar on the same line as the prediction.
    assert capsys.readouterr().out.endswith('sunflower\nsunflower\n')


def compute_reference_able_loss(embeddings, weights, temperature=0.1):
    row_count, predicted = len(embeddings), weights.argmax(1)
    loss = 0
    for anchor in range(row_count):
        others = torch.arange(row_count) != anchor
        log_probabilities = (embeddings[others] @ embeddings[anchor] / temperature).log_softmax(0)
        for label in predicted[others].unique():
            loss -= weights[anchor, label] * log_probabilities[predicted[others] == label].mean()
    return loss / row_count


def test_python_api_examples_compute_the_expected_values():
    Path('docs').symlink_to(ROOT / 'docs')
    namespace = {}
    for code in read_code_blocks('python.md', 'python'):
        exec(code, namespace)

    metrics = namespace['metrics']
    assert metrics == json.loads(Path('run/metrics.json').read_text())
    assert metrics['test/accuracy'] > 55  # about 70, depending on the device; random guessing is 10
    test_metrics = {name: value for name, value in metrics.items() if name.startswith('test/')}
    assert namespace['again'] == test_metrics

    labels = namespace['labels']
    assert labels.images[0] == 'photos/000.jpg'
    assert labels.classes == ['daisy', 'dandelion', 'rose', 'sunflower', 'tulip']

    # The example's inputs are random, so the expected values are computed from the definitions.
    candidate_probabilities = namespace['logits'].softmax(1) * namespace['candidates']
    set_probabilities = candidate_probabilities.sum(1, keepdim=True)
    confidence = candidate_probabilities / set_probabilities
    entropy = -confidence.xlogy(confidence).sum(1) / np.log(2)  # each set has two candidates
    contrastive_loss = compute_reference_able_loss(namespace['embeddings'], confidence.repeat(2, 1))
    torch.testing.assert_close(namespace['confidence'], confidence)
    torch.testing.assert_close(namespace['entropy'], entropy)
    torch.testing.assert_close(namespace['loss'], contrastive_loss - set_probabilities.log().mean())


def test_python_api_table_lists_every_command_with_existing_parameters():
    signatures = re.findall(
        r'`(\w+)\((.*?)\)`', (ROOT / 'docs/python.md').read_text().split('```')[0]
    )
    assert {name for name, _ in signatures} == set(mmpll._COMMANDS)
    for name, options in signatures:
        parameter_names = set(re.findall(r'(?<!=)\b[a-z_]+', options))
        assert parameter_names <= inspect.signature(getattr(mmpll, name)).parameters.keys()


def test_documented_commands_parse_and_their_configs_load(monkeypatch):
    """The commands are only parsed, because most of them train for too long."""
    monkeypatch.chdir(ROOT)
    pages = ['../README.md', *(path.name for path in ROOT.glob('docs/*.md'))]
    text = '\n'.join(block for page in pages for block in read_code_blocks(page, '(?:ba)?sh'))
    lines = re.findall('^mmpll (.*)', text.replace('\\\n', ' '), re.MULTILINE)
    commands = [
        shlex.split(line, comments=True) for line in lines if not re.search(r'[\[$]| N\b', line)
    ]
    assert len(commands) > 20
    for arguments in commands:
        options = vars(
            build_parser().parse_args([argument.replace('SEED', '0') for argument in arguments])
        )
        overrides = parse_overrides(options.get('cfg_options', []))
        for name in [options.get('config', ''), *options.get('configs', [])]:
            if name.startswith(('configs/', 'mmpll::')) and 'METHOD' not in name:
                assert load_config(name, overrides)


def test_image_directory_example_trains_and_requires_disabling_the_test_set():
    write_csv('labels.csv', ['image', 'candidates'], write_image_directory('photos', 8))
    Path('user.py').write_text(example := find_code_block('configs.md', 'CustomDataset'))
    overrides = {'train_cfg.max_epochs': 1, 'train_dataloader.batch_size': 4}
    mmpll.train('user.py', 'run', cfg_options=overrides)
    assert len(mmpll.predict('run', 'photos')) == 8

    Path('with_test_set.py').write_text(example.partition('test_dataloader')[0])
    with pytest.raises(mmpll.InputError, match="is clean_pipeline, by default the test set's"):
        mmpll.train('with_test_set.py', 'other', cfg_options=overrides)


def test_backbone_example_builds_convnext():
    Path('user.py').write_text(find_code_block('configs.md', 'ConvNeXt'))
    pipelines = {f'{DATASET}.clean_pipeline': [{'type': 'Resize', 'scale': 32}]}
    pipelines |= dict.fromkeys(['test_dataloader', 'test_cfg', 'test_evaluator'])
    runner = train_runner('user.py', {'train_cfg.max_epochs': 1} | pipelines, 32)
    assert type(runner.model.backbone).__name__ == 'ConvNeXt'


def test_validation_example_without_true_labels_saves_the_best_checkpoint():
    Path('user.py').write_text(find_code_block('runs.md', 'val_dataloader'))
    metrics = mmpll.train('user.py', 'run', cfg_options={'train_cfg.max_epochs': 1})
    assert metrics['val/covering_rate'] > 60 and list(Path('run').glob('best_covering_rate_*.pth'))


def test_custom_method_example_appears_in_the_comparison_table():
    for code in read_code_blocks('adding-a-method.md', 'python'):
        Path(code.split()[1]).write_text(code)
    result = run_script(read_code_blocks('adding-a-method.md', 'sh'))
    assert result.returncode == 0, result.stderr
    runs = read_csv('work_dirs/compare/runs.csv')
    assert len(runs) == 2 and all(float(run['test/accuracy']) > 50 for run in runs)
    configs = Path('work_dirs/compare').glob('runs/*/config.py')
    assert sum('SlowTargets' in path.read_text() for path in configs) == 1


def test_stateful_method_example_updates_its_table_and_buffer():
    namespace = {}
    exec(find_code_block('adding-a-method.md', 'SampleTable'), namespace)
    harness = MethodHarness(namespace['Counting'])
    for _ in range(2):
        harness.step(EXAMPLE_LOGITS)
    assert harness.read_table('visits').tolist() == [2]
    assert_near(harness.method.prior, [0.19 * 5 / 7, 0.19 * 2 / 7, 0, 0])


def test_equation_table_references_existing_callables():
    rows = re.findall(r'^\| \d.*\|(.*)\|$', (ROOT / 'docs/equations.md').read_text(), re.MULTILINE)
    assert len(rows) == 18
    for name in re.findall('`(.*?)`', ''.join(rows)):
        assert callable(resolve_name(name if '.' in name else f'mmpll.functional.{name}'))


def test_documentation_links_resolve_to_existing_files_and_anchors():
    for page in [*ROOT.glob('*.md'), *ROOT.glob('docs/*.md'), *CONFIGS.glob('*/README.md')]:
        for target, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall('^#+ (.*)', path.read_text().lower(), re.MULTILINE)
                anchors = [
                    re.sub(r'[^\w -]', '', heading).replace(' ', '-') for heading in headings
                ]
                assert anchor in anchors, (page, target, anchor)


def test_estimator_examples_resolve_the_digits():
    namespace = {}
    for code in read_code_blocks('estimator.md', 'python'):
        exec(code, namespace)
    digits = namespace['digits']
    assert (namespace['model'].labels_ == digits[:1500]).mean() > 0.98
    assert (namespace['result'].labels == digits).mean() > 0.95
