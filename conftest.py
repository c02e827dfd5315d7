"""Short names for the plugin's most used options, which are safe to take in this repository."""

from opdiff.core.check_id import SUITES


def pytest_addoption(parser):
    group = parser.getgroup("opdiff")
    for name in ("backend", "dtype"):
        group.addoption(
            f"--{name}", dest=f"opdiff_{name}", action="append", default=[], help=f"same as --opdiff-{name}"
        )
    group.addoption("--suite", dest="opdiff_suite", choices=SUITES, default="quick", help="same as --opdiff-suite")
