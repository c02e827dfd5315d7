"""What users call from their own tests: `assert_close`, `check` and `run`."""
