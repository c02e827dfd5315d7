"""The smallest value over some axes."""

from opdiff.cases._reductions import extreme
from opdiff.references import reductions

reduce_min = extreme("min", reductions.reduce_min)
