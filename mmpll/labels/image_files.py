"""Inspection of image files: decoding errors, duplicates, pages and intensity ranges."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmpll.decoding import (
    DecodingError,
    IntensityRange,
    decode_image,
    may_exceed_8_bits,
    read_image_file,
    suppress_decoder_logs,
)
from mmpll.errors import format_truncated_list
from mmpll.threads import map_in_threads

# An image whose range is this many times as wide as the median does not set the data set's range.
_MAX_OUTLIER_RATIO = 8
# An image with fewer of the 256 levels than this has lost its content.
_MIN_LEVEL_COUNT = 4


class ImageCheckResult(NamedTuple):
    """What decoding one file found.

    Attributes:
        error: The reason why the file is unreadable, or an empty string.
        digest: The SHA-256 digest of a readable file.
        page_count: The number of pages or animation frames.
        intensity_range: The result of ``DecodedImage.measure_intensity_range``.
    """

    error: str
    digest: bytes = b''
    page_count: int = 1
    intensity_range: IntensityRange | None = None


def inspect_images(root: Path, images: Sequence[str]) -> Iterator[ImageCheckResult]:
    """Decode the files ``images``, which are relative to ``root``, and yield one result each."""
    with suppress_decoder_logs():
        yield from map_in_threads(lambda image: _inspect_image(root / image), images)


def choose_intensity_range(ranges: Iterable[IntensityRange | None]) -> IntensityRange | None:
    """Choose one range for a data set, so that differences in brightness are preserved.

    Args:
        ranges: The result of ``DecodedImage.measure_intensity_range`` for each image.

    Returns:
        The union of the ranges, without those that are far wider than the median, rounded outwards.
        None if no image has more than 8 bits, or if all such images are constant.

    Example:
        >>> choose_intensity_range([(90, 1500), None, (100, 2000), (80, 1800), (0, 65535)])
        (0.0, 2048.0)
    """
    bounds = np.array([bound for bound in ranges if bound and bound[1] > bound[0]], float)
    if not len(bounds):
        return None
    distances = np.abs(bounds - np.median(bounds[:, 0])).max(axis=1)
    # Up to a twentieth of the images are outliers. More are a class of bright images.
    limit = max(
        _MAX_OUTLIER_RATIO * np.median(distances), np.quantile(distances, 0.95, method='lower')
    )
    inliers = bounds[distances <= limit]
    low, high = float(inliers[:, 0].min()), float(inliers[:, 1].max())
    # Rounding usually keeps the range, and so the cached features, when images are added.
    step = 2.0 ** (math.floor(math.log2(high - low)) - 3)
    return math.floor(low / step) * step, math.ceil(high / step) * step


def inspect_high_depth_images(paths: Sequence[str]) -> dict[str, ImageCheckResult]:
    """Decode only the files whose format may have more than 8 bits, and return their results."""
    results = map_in_threads(
        lambda path: may_exceed_8_bits(Path(path)) and _inspect_image(Path(path)), paths
    )
    return {path: result for path, result in zip(paths, results, strict=True) if result}


def loses_content(image_range: IntensityRange | None, scaled_range: Sequence[float] | None) -> bool:
    """Return whether scaling to ``scaled_range`` saturates an image or leaves it nearly uniform."""
    if not (image_range and scaled_range) or image_range[0] == image_range[1]:
        return False
    low, high = np.clip(image_range, scaled_range[0], scaled_range[1])
    is_saturated = high - low < (image_range[1] - image_range[0]) / 4
    return bool(is_saturated or 255 * (high - low) < _MIN_LEVEL_COUNT * np.ptp(scaled_range))


def describe_content_loss(intensity_range: Sequence[float] | None) -> str:
    """Return the start of a warning that lists the images for which ``loses_content`` is true."""
    bounds = ' to '.join(f'{bound:g}' for bound in intensity_range or ())
    return (
        f'The intensity range {bounds} saturates these images or leaves them nearly uniform. '
        'Convert them to that scale'
    )


def log_image_warnings(warnings: Iterable[tuple[str, str]]) -> None:
    """Log one line per distinct message of (message, image name) pairs, with its images."""
    names_by_message = defaultdict(list)
    for message, name in warnings:
        names_by_message[message].append(name)
    for message, names in names_by_message.items():
        logging.getLogger('mmpll').warning(f'{message}: {format_truncated_list(names)}.')


def _inspect_image(path: Path) -> ImageCheckResult:
    try:
        content = read_image_file(path)
        image = decode_image(content, min_side=1)
    except DecodingError as error:
        return ImageCheckResult(str(error))
    digest = hashlib.sha256(content).digest()
    return ImageCheckResult('', digest, image.page_count, image.measure_intensity_range())
