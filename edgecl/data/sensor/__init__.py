"""From sensor logs and arrays to windows. `signals` is the way in."""
