"""A PNG or JPEG as the array that an input takes."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..hdl.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["SIGNATURES", "as_input", "read_picture"]

SIGNATURES = (b"\x89P", b"\xff\xd8")

_MAX_PIXELS = 1 << 26


def read_picture(path: str) -> "Image":
    """Upright, as a viewer shows it."""
    from PIL import Image, ImageOps

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=["PNG", "JPEG"]) as file,
        ):
            if file.width * file.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            picture = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise InputError(f"it passes the limit of {_MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise InputError("truncated, or not a PNG or JPEG file") from None
    if picture.mode.startswith("I"):  # 16 bits of grey, which a conversion would clip
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture


def as_input(
    picture: "Image", name: str, shape: Sequence[int | str | None] | None, *, is_image: bool
) -> np.ndarray:
    """Pixels from 0 to 255 in the input's size. An input that `is_image` scales them itself."""
    sizes = [size if isinstance(size, int) else None for size in shape or ()]
    area = picture.width * picture.height
    if picture.height > 1 and sizes in ([1, area], [None, area]):
        sizes = [picture.height, picture.width]  # a dense layer's input, which is one long row
        return as_input(picture, name, sizes, is_image=is_image).reshape(1, -1)
    sizes = [1, *sizes] if len(sizes) == 2 else sizes
    planar = len(sizes) > 2 and sizes[-3] in (1, 3)
    if not (planar or (len(sizes) > 2 and sizes[-1] in (1, 3))) or {*sizes[:-3]} - {1, None}:
        raise InputError(f"input {name!r} takes no picture: it has the shape {list(shape or ())}")
    channels, height, width = sizes[-3:] if planar else (sizes[-1], *sizes[-3:-1])
    picture = picture.convert("RGB" if channels == 3 else "L")
    if (size := (width or picture.width, height or picture.height)) != picture.size:
        change = "{}×{} to {}×{}".format(*picture.size, *size)
        warnings.warn(f"input {name!r}: the picture is resized from {change}", stacklevel=2)
        picture = picture.resize(size)
    pixels = np.asarray(picture)
    if is_image:
        return pixels
    caveat = "is a tensor, and gets the pixels from 0 to 255, red first, with no normalisation"
    warnings.warn(f"input {name!r} {caveat}", stacklevel=2)
    pixels = np.moveaxis(np.atleast_3d(pixels), 2, 0 if planar else 2)
    return pixels.reshape((1, 1, 1, *pixels.shape)[-len(shape or ()) :])
