"""The index of the smallest value along an axis."""

from opdiff.cases._reductions import index_of_extreme
from opdiff.references import selection

arg_min = index_of_extreme("min", selection.arg_min)
