"""The causes of a check's failure that show when its reference, or its backend, runs again."""
