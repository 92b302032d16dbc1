"""The one way from a picture, however it was saved, to the pixels a network sees."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgecl.data.spec import Pictures
from edgecl.errors import InputError, UnreadableError

# HEIC is listed so that such a photo is named as unreadable instead of passing for a stray file.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm", ".avif", ".heic"}
)
MOST_PIXELS = 120_000_000


def prepare(picture: Image.Image, spec: Pictures, name: str) -> NDArray[np.uint8]:
    """Decode, turn upright, crop and resize to (height, width, 3) RGB."""
    picture = upright(picture)
    if spec.crop:
        require_crop_within(picture, spec, name)
        x, y, width, height = spec.crop
        picture = picture.crop((x, y, x + width, y + height))
    return np.asarray(_opaque(picture).resize((spec.width, spec.height), Image.Resampling.BILINEAR).convert("RGB"))


def require_crop_within(picture: Image.Image, spec: Pictures, name: str) -> None:
    x, y, width, height = spec.crop or (0, 0, 0, 0)
    if x + width > picture.width or y + height > picture.height:
        raise InputError(
            f"the crop {x},{y},{width},{height} reaches outside {name}, which is {picture.width}x{picture.height}."
        )


def open_picture(path: Path) -> Image.Image:
    """Read only the header, which tells the picture's size."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            picture = Image.open(path)
        if picture.width * picture.height > MOST_PIXELS:
            picture.close()
            raise Image.DecompressionBombError
        return picture
    except Image.DecompressionBombError:
        raise UnreadableError(f"it is over the limit of {MOST_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        empty = path.stat().st_size == 0
        raise UnreadableError("the file is empty" if empty else "not a picture in a known format") from None
    except (OSError, ValueError) as error:
        raise UnreadableError(error) from error


def decoding_bytes(picture: Image.Image) -> int:
    """The most that `prepare` holds. Pillow stores 4 bytes a pixel, and copies to turn, crop or convert."""
    return picture.width * picture.height * 4 * (2 if picture.mode in ("L", "RGB") else 4)


def upright(picture: Image.Image) -> Image.Image:
    """Decoded, and turned as its EXIF data says."""
    try:
        picture.load()
        return ImageOps.exif_transpose(picture) if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1 else picture
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds of error on damaged files
        raise UnreadableError(error) from error


def from_array(array: NDArray[Any], name: str) -> Image.Image:
    """Grey, RGB or RGBA, channels last or first, as integers to 255, uint16, or floats from 0 to 1."""
    channels = (1, 3, 4)
    if array.ndim == 3 and array.shape[-1] not in channels and array.shape[0] in channels:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in channels))):
        raise InputError(f"{name} has shape {array.shape}; a picture is (height, width) or (height, width, 3).")
    return Image.fromarray(_as_bytes(array, name))


def _as_bytes(array: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype}, not numbers.")
    if not np.isfinite(array).all():
        raise UnreadableError("it holds NaN or infinity")
    is_16_bit = array.dtype.kind == "u" and array.itemsize == 2
    white = 1 if array.dtype.kind in "bf" else 65535 if is_16_bit else 255
    pixels = np.rint(array * np.float32(255 / white))
    if pixels.min() < 0 or pixels.max() > 255:
        raise InputError(
            f"{name} has {array.dtype} values from {array.min():g} to {array.max():g}, not 0 to {white}; "
            "pass pictures as uint8, without normalising them."
        )
    return np.asarray(pixels, np.uint8)


def _opaque(picture: Image.Image) -> Image.Image:
    """8-bit grey or RGB. Transparent parts become white, as most viewers show them."""
    if picture.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits to white
        return Image.fromarray(((np.asarray(picture, np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8))
    if picture.mode == "F":
        raise UnreadableError("its pixels are floating point; save it with 8 or 16 bits")
    if picture.has_transparency_data:
        layer, page = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        page.paste(layer, mask=layer)
        return page
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
