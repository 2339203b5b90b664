"""`python -m jaxtd`."""

import sys

from jaxtd.cli import main

sys.exit(main())
