"""The network as plain data. Only `execute` imports torch."""
