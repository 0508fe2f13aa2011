"""Smoke tests of the speed benchmark."""

import re
import sys

import pytest

from support import run_command


def parse_row_names(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return set(re.findall(r'^\| (.*?) +\| +\d.* \|$', result.stdout, re.MULTILINE))


@pytest.mark.slow
def test_speed_sections_outside_the_gpu_benchmark_in_tiny_mode_print_their_rows():
    sections = 'methods', 'loading', 'features', 'predict', 'growth', 'start-up'
    sections += 'extraction', 'extraction-growth'
    command = sys.executable, '-m', 'benchmarks', 'speed', '--tiny', '--only', *sections
    row_names = parse_row_names(run_command(*command))
    assert {'pico, small-cnn', 'JPEG, weak', 'predict, vectors', 'mmpll --help'} <= row_names
    assert {'timm', 'mmpll', 'Small backbone'} <= row_names
