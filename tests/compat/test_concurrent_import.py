import os
import subprocess
import sys

# Loads each file at the moment when it becomes visible to other processes.
SCRIPT = """
import os, pickle
import mmpll

def rename_and_load(source, destination, rename=os.rename):
    rename(source, destination)
    with open(destination, 'rb') as file:
        print(len(pickle.load(file)) > 0)

os.rename = rename_and_load
import yapf
"""


def test_yapf_grammar_cache_is_complete_when_it_is_renamed(tmp_path):
    environment = os.environ | {'XDG_CACHE_HOME': str(tmp_path), 'HOME': str(tmp_path)}
    result = subprocess.run(
        [sys.executable, '-c', SCRIPT], env=environment, capture_output=True, text=True, check=False
    )
    assert result.stdout.split() == ['True', 'True'], result.stderr
