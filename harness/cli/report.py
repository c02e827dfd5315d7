"""`opdiff report`."""

from __future__ import annotations

from argparse import Namespace

from ..reports import json_file
from . import common


def main(arguments: Namespace) -> int:
    common.check_reports(arguments)
    return common.finish(json_file.read(arguments.run), arguments)
