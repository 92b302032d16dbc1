"""What both the daemon and `edgecl teach` keep to. It imports nothing, so that the command starts at once."""

LONGEST_RECORDING_S = 600
