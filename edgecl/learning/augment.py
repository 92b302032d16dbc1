"""Small random warps. Nothing is mirrored, recoloured or turned far, since those can change a label."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TURN, ZOOM, SKEW, SHIFT = 0.22, 0.2, 0.14, 0.06  # radians, log scale, slope, share of a side
TIME_SHIFT = 0.15  # of a window


def warp(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Warp each of (batch, channels, height, width) differently.

    A warped feature map is close to the feature map of a warped picture. So cached outputs of
    the backbone give a fresh view at every step, without the backbone running again.
    """
    batch, _, height, width = x.shape
    if height == 1:
        return _shift(x, rng)
    turn, zoom, stretch, skew, right, down = rng.uniform(-1, 1, (6, batch)) * np.array(
        [[TURN], [ZOOM], [SKEW], [SKEW], [2 * SHIFT], [2 * SHIFT]]
    )
    cos, sin, aspect = np.exp(zoom) * np.cos(turn), np.exp(zoom) * np.sin(turn), height / width
    matrices = np.array(
        [[cos * np.exp(stretch), (skew - sin) * aspect, right], [sin / aspect, cos / np.exp(stretch), down]]
    )
    theta = torch.tensor(matrices.transpose(2, 0, 1), dtype=torch.float32, device=x.device)
    grid = F.affine_grid(theta, list(x.shape), align_corners=False)
    warped = F.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
    return warped.to(x.dtype, memory_format=torch.channels_last)


def _shift(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Slide each window by whole readings. Stretching it would change its frequencies, which may be the label."""
    batch, channels, _, length = x.shape
    reach = int(TIME_SHIFT * length)
    times = np.arange(length) + rng.integers(-reach, reach + 1, (batch, 1))
    index = torch.tensor(length - 1 - abs(length - 1 - abs(times)), device=x.device)  # reflected at both ends
    return x.permute(0, 2, 3, 1).gather(2, index[:, None, :, None].expand(-1, -1, -1, channels)).permute(0, 3, 1, 2)
