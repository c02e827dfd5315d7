"""What there is to check: cases, what their references return, and how cases and backends are found."""
