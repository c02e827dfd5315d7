"""Any torch function, as the ATen calls that it makes."""
