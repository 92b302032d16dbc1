"""The backbone of a sensor model: a short-time spectrum of each channel. Nothing in it is learned.

A small network finds such filters by itself only roughly, and then leans on details of the
recordings it saw. Band powers carry over to new recordings much better.
"""

import numpy as np

from edgecl.network.graph import INPUT, Node, Slice

NODE = "spectrum"
LENGTH, HOP = 33, 4  # readings
MOST_BANDS, MOST_FEATURES = 16, 1024


def filter_bank(channels: int) -> Slice:
    bands = min(MOST_BANDS, MOST_FEATURES // channels)
    window, time = np.hanning(LENGTH + 2)[1:-1], np.arange(LENGTH) - LENGTH // 2
    waves = window * np.exp(1j * np.pi * (np.arange(bands)[:, None] + 0.5) / bands * time)
    waves -= window * waves.sum(1, keepdims=True) / window.sum()  # deaf to a sensor's bias
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    pairs = np.stack([waves.real, waves.imag], axis=1).reshape(-1, 1, 1, LENGTH)
    weight = np.tile(pairs, (channels, 1, 1, 1)).astype(np.float32)

    ones, zeros = np.ones(len(weight), np.float32), np.zeros(len(weight), np.float32)
    parts = {"weight": weight, "scale": ones, "shift": zeros, "mean": zeros, "var": ones}
    node = Node(
        name=NODE, layer=NODE, source=INPUT, kernel=(1, LENGTH), stride=HOP, groups=channels, activation="log_power"
    )
    return Slice((node,), {f"{NODE}.{part}": tensor for part, tensor in parts.items()})
