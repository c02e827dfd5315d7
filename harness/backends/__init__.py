"""The bundled backends, one file each. A file imports its runtime only when a worker makes an instance."""
