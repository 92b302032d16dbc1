"""The hardware-in-the-loop harness. docs/harness.md says how to use it; in the code, start at `trial.py`."""
