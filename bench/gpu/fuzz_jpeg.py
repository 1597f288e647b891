"""Damaged JPEG tiles through the emulated decoder, with every load and store checked.

    python -m bench gpu.fuzz_jpeg [--count 20000] [--first 0]

It fails on an access outside a kernel's arguments, and on a tile that the kernels vouch for while the strict
decoder refuses it or gives other pixels. Each tile has its own launch, so no neighbor hides an overrun.
"""

import argparse

from bench.common import print_table
from tests.emulator.accesses import watched
from tests.slides.jpeg_cases import fuzzed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first tile's seed")
    given = parser.parse_args()
    with watched():
        outcomes = fuzzed(range(given.first, given.first + given.count))
    print_table("Damaged tiles under the emulator", ("outcome", "tiles"), outcomes.most_common())


if __name__ == "__main__":
    main()
