"""Compares every op with PyTorch on seeded random shapes and options. Arguments pick cases by part of their label."""

import importlib
import sys
import warnings

from tally import Tally
from torch_peer import FAMILIES, compare_with_torch, table


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    for family in FAMILIES:
        importlib.import_module(family)
    tally = Tally()
    for label, name, draw, maker in table.draw(sys.argv[1:]):
        with tally.case(label):
            compare_with_torch(maker(draw, name), draw)
    tally.finish()


if __name__ == "__main__":
    main()
