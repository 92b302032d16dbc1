"""Small random warps. Nothing is mirrored, recoloured or turned far, since those can change a label."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TURN, SKEW = 0.2, 0.14  # radians
ZOOM, STRETCH = 0.2, 0.22  # logarithms of scale
SHIFT = 0.07  # of a side
TIME_SHIFT = 0.15  # of a window


def warp(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Warp each of (batch, channels, height, width) differently.

    A warped feature map is close to the feature map of a warped picture. So cached outputs of
    the backbone give a fresh view at every step, without the backbone running again.
    """
    batch, _, height, width = x.shape
    if height == 1:
        return _slide(x, rng)
    turn, zoom, stretch, skew, right, down = (
        rng.uniform(-1, 1, (6, batch)) * np.array([[TURN, ZOOM, STRETCH, SKEW, SHIFT, SHIFT]]).T
    )
    cos, sin = np.exp(zoom) * np.cos(turn), np.exp(zoom) * np.sin(turn)
    maps = np.array([[cos / np.exp(stretch), sin, down * height], [skew - sin, cos * np.exp(stretch), right * width]])
    rows, columns = (torch.arange(side, device=x.device) - (side - 1) / 2 for side in (height, width))
    by_row, by_column, offset = rows.new_tensor(maps)[..., None, None].unbind(1)
    return _sample(x, *(by_row * rows[:, None] + offset + by_column * columns))


def _sample(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinear, at (batch, height, width) places measured from the centre. Edges are extended.

    As a weighted lookup of whole channel vectors, it is several times faster than grid_sample.
    """
    batch, channels, height, width = x.shape
    rows, columns = (rows + (height - 1) / 2).clamp_(0, height - 1), (columns + (width - 1) / 2).clamp_(0, width - 1)
    top, left = rows.int().clamp_max_(height - 2), columns.int().clamp_max_(max(0, width - 2))
    below, beside = rows - top, columns - left
    corner = (
        top * width + left + torch.arange(batch, dtype=top.dtype, device=x.device)[:, None, None] * (height * width)
    )
    step = min(1, width - 1)
    places = torch.stack([corner, corner + step, corner + width, corner + width + step], dim=-1)
    shares = torch.stack(
        [vertical * horizontal for vertical in (1 - below, below) for horizontal in (1 - beside, beside)], dim=-1
    )
    vectors = x.permute(0, 2, 3, 1).reshape(-1, channels)
    sampled = F.embedding_bag(
        places.view(-1, 4), vectors, per_sample_weights=shares.view(-1, 4).to(x.dtype), mode="sum"
    )
    return sampled.view(batch, height, width, channels).permute(0, 3, 1, 2)


def _slide(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Slide each window by whole readings. Stretching it would change its frequencies, which may be the label."""
    batch, channels, _, length = x.shape
    reach = int(TIME_SHIFT * length)
    times = np.arange(length) + rng.integers(-reach, reach + 1, (batch, 1))
    index = torch.tensor(length - 1 - abs(length - 1 - abs(times)), device=x.device)  # reflected at both ends
    return x.permute(0, 2, 3, 1).gather(2, index[:, None, :, None].expand(-1, -1, -1, channels)).permute(0, 3, 1, 2)
