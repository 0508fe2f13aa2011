"""The argument parser and the table writer that all benchmarks share."""

import inspect
import re
import shlex
from importlib import import_module

from benchmarks.cli import build_parser
from benchmarks.markdown import format_table, stream_table

from support import ROOT


def test_documented_benchmark_commands_parse_and_match_run_benchmark_signatures():
    text = '\n'.join(path.read_text() for path in ROOT.glob('docs/*.md'))
    subcommands = set()
    # Matching stops at the end of inline code, and at an [optional] argument.
    for command in re.findall(r'python -m benchmarks ([a-z][^`\[\n]*)', text):
        options = vars(build_parser().parse_args(shlex.split(command, comments=True)))
        subcommands.add(subcommand := options.pop('subcommand'))
        inspect.signature(import_module(f'benchmarks.{subcommand}').run_benchmark).bind(**options)
    assert subcommands == {'speed', 'gpu', 'fit', 'probe', 'scale', 'suite', 'estimator'}


def test_format_table_preserves_number_formats_and_leaves_missing_cells_empty():
    lines = format_table([{'Name': 'a'}, {'Name': 'b', 'Ratio': '1.50'}]).splitlines()
    assert [line.replace(' ', '') for line in lines[2:]] == ['|a||', '|b|1.50|']


def test_stream_table_prints_each_row_before_requesting_the_next(capsys):
    def generate_rows():
        yield {'Name': 'first'}
        assert len(capsys.readouterr().out.splitlines()) == 3
        yield {'Name': 'second'}

    stream_table(generate_rows())
    assert capsys.readouterr().out.split() == ['|', 'second', '|']
