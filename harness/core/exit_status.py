"""The statuses with which a command ends."""

FINE = 0
FOUND = 1
BAD_USAGE = 2
NOT_JUDGED = 3
OWN_FAULT = 4
"""opdiff itself failed, so the run says nothing about the backends."""
INTERRUPTED = 130
CLOSED_PIPE = 141
