"""The index of the largest value along an axis."""

from opdiff.cases._reductions import index_of_extreme
from opdiff.references import selection

arg_max = index_of_extreme("max", selection.arg_max)
