"""The same as ``mmpll train``."""

import sys

from mmpll.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
