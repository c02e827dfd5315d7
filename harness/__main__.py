"""`python -m opdiff`."""

from .cli.main import main

raise SystemExit(main())
