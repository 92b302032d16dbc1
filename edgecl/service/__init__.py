"""The daemon: it predicts from live sensors, and learns in the field. Start at `daemon.py`. It never imports torch."""
