"""The largest value over some axes."""

from opdiff.cases._reductions import extreme
from opdiff.references import reductions

reduce_max = extreme("max", reductions.reduce_max)
