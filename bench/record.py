"""Writes the tables that a benchmark prints into the docs.

    python -m bench NAME [options] | python -m bench record

A table replaces the one under the comment `<!-- its title -->`.
"""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_ROWS = r"(?:\|.*\n)+"


def recorded(page, output):
    tables = dict(re.findall(rf"(?m)^### (.*)\n\n({_ROWS})", output))
    marked = rf"(?m)(^<!-- (.*) -->\n\n){_ROWS}"
    return re.sub(marked, lambda found: found[1] + tables[found[2]] if found[2] in tables else found[0], page)


if __name__ == "__main__":
    print(output := sys.stdin.read(), end="")
    PAGE.write_text(recorded(PAGE.read_text("utf-8"), output), "utf-8")
