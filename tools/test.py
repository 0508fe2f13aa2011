"""The same as ``mmpll test``."""

import sys

from mmpll.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
