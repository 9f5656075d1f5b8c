"""`python -m treadle` is the `treadle` command."""

import sys

from _treadle_command import main

sys.exit(main())
