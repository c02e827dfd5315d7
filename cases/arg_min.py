"""The index of the smallest value along an axis."""

from opdiff.cases._reductions import index_of_extreme
from opdiff.references import selection

case = index_of_extreme("min", selection.arg_min)
