"""The largest value over some axes."""

from opdiff.cases._reductions import extreme
from opdiff.references import reductions

case = extreme("max", reductions.reduce_max)
