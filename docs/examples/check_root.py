#!/usr/bin/env python3
"""A script validator for an app whose output is one number.

As a check script it is given one file, and as a compare script two. Status 0 means good, or that they agree.
"""

import math
import sys
from pathlib import Path


def main(paths: list[str]) -> int:
    try:
        numbers = [float(Path(path).read_text()) for path in paths]
    except ValueError:
        print("the output is not a number", file=sys.stderr)
        return 1
    if len(numbers) == 2:
        return 0 if math.isclose(numbers[0], numbers[1], rel_tol=1e-3) else 1
    if numbers[0] == 0:
        print("muster: suspicious")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
