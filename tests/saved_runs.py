"""Saved runs that are written by hand, for the commands that read them."""

import json
from pathlib import Path


def check(name, verdict="pass", **fields):
    op, _, dtype, backend = name.split("/")
    usual = {"elements": 5, "precision": dtype, "device": "cpu", "versions": {"runtime": "1.0"}}
    return {"id": name, "op": op, "dtype": dtype, "backend": backend, "verdict": verdict, **usual, **fields}


def save(name, *checks):
    Path(name).write_text(json.dumps({"format": 1, "environment": {}, "checks": checks}))
    return name
