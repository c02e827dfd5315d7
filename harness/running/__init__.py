"""Runs checks in worker processes and collects what each backend returned."""
