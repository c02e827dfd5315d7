"""Outputs and their exact values in, a result out. It knows no case, trial or model."""
