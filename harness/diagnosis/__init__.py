"""From a failure to its cause. Every sentence here states something that was tested on the tensors; none is a guess."""
