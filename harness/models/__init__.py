"""`opdiff model`: puts a model through its input sets, and gathers what the judge and the diagnoses find."""
