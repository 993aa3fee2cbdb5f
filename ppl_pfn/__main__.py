"""`python -m ppl_pfn`"""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working directory first on sys.path. Workers need that entry only if this package is in it.
    # pathlib is not imported yet, so importing it would search that directory.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH109, PTH120
        del sys.path[0]

    from ppl_pfn.cli.main import main

    sys.exit(main())
