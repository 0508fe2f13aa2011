"""The image decoder that ``check``, ``fit``, ``predict`` and feature extraction share."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from mmpll.errors import InputError, check_integer

# Pillow's other formats include EPS, which it would pass to Ghostscript.
_FORMATS = 'JPEG', 'PNG', 'WEBP', 'TIFF', 'BMP', 'GIF', 'AVIF', 'HEIF', 'JPEG2000', 'PPM'
_PNG_BIT_DEPTH_OFFSET = 24
_TIFF_WHITE_IS_ZERO, _TIFF_RGB = 0, 2
_HEADER_BYTES = 32
_MAX_FILE_BYTES = 2**30
# libjpeg conceals damage to the compressed data, and only warns about it.
_JPEG_DAMAGE = re.compile('premature end|bad (huffman|arithmetic) code|instead of RST', re.I)
_JPEG_UNREAD_BYTES = re.compile(r'(\d+) extraneous bytes before marker 0x(\w+)')
# Color below this level would be invisible on white.
_MIN_LIGHT_LEVEL = 192
# For each EXIF orientation: whether to transpose, then the steps of the rows and the columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
# Hot, dead and no-data pixels are outside these quantiles of an image.
_PIXEL_QUANTILES = 0.001, 0.999
_MAX_SAMPLED_SIDE = 256

IntensityRange = tuple[float, float]


class DecodingError(InputError):
    """An image cannot be decoded. The message is the cause, without the file's name."""


class DecodedImage(NamedTuple):
    """An upright image with its original sample type.

    Attributes:
        color: (H, W, 3) RGB values, or (H, W, 1) gray values.
        alpha: (H, W, 1) opacity from 0 to 1, or None if the image is opaque.
        page_count: The number of pages or animation frames, of which this is the first.
    """

    color: np.ndarray
    alpha: np.ndarray | None = None
    page_count: int = 1

    @property
    def is_high_depth(self) -> bool:
        """Whether the samples are not 8-bit, and so need an intensity range."""
        return self.color.dtype != np.uint8

    def measure_intensity_range(self) -> IntensityRange | None:
        """Return the range of the values without outlier pixels, or None for an 8-bit image."""
        if not self.is_high_depth:
            return None
        stride = 1 + max(self.color.shape[:2]) // _MAX_SAMPLED_SIDE
        values = self.color[::stride, ::stride].astype(np.float64)
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, _PIXEL_QUANTILES).tolist() if values.size else (0, 0)
        # In a sparse image, such as one of a few fluorescent spots, the outliers are the content.
        return (low, high) if high > low else (low, float(values.max(initial=low)))

    def _infer_intensity_range(self) -> IntensityRange:
        low, high = self.measure_intensity_range() or (0, 0)
        if self.color.dtype.kind == 'f':
            return min(0, low), max(1, high)
        return min(0, low), 2 ** max(8, int(max(0, high)).bit_length()) - 1

    def to_rgb(self, intensity_range: Sequence[float] | None = None) -> np.ndarray:
        """Convert to (H, W, 3) uint8 RGB, as described at ``load_image``."""
        color = self.color
        if self.is_high_depth:
            low, high = intensity_range or self._infer_intensity_range()
            scaled = np.nan_to_num((color.astype(np.float32) - low) * (255 / (high - low)))
            color = scaled.clip(0, 255).round().astype(np.uint8)
        if self.alpha is not None and not self.color.any():
            # Blending with white would give a negative, whose features are less accurate.
            color = (255 * self.alpha).round().astype(np.uint8)
        elif self.alpha is not None:
            visible = color[self.alpha[..., 0] > 0]
            background = 0 if visible.size and visible.min() >= _MIN_LIGHT_LEVEL else 255
            color = (color * self.alpha + background * (1 - self.alpha)).round().astype(np.uint8)
        return np.ascontiguousarray(color) if color.shape[2] == 3 else color.repeat(3, axis=2)


def load_image(
    path: str | Path, intensity_range: Sequence[float] | None = None, min_side: int | None = None
) -> Image.Image:
    """Decode an image file as ``fit`` and ``predict`` do.

    The first page is rotated by its orientation tag. Transparent pixels are blended with white, or
    with black if all visible pixels are nearly white. If all color values are 0, the alpha channel
    is read as a grayscale image.

    Args:
        path: The image file.
        intensity_range: The values that become 0 and 255 in an image of more than 8 bits. The
            default is the smallest bit depth that contains the image's values. For floats, it is
            the smallest range that contains 0, 1 and the values.
        min_side: If set, a large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, as long as both
            sides keep at least this many pixels. Defaults to None.

    Returns:
        An 8-bit RGB image.

    Raises:
        InputError: If an argument is invalid, or the file cannot be read or decoded.

    Example:
        >>> import mmpll
        >>> mmpll.load_image('photo.heic').resize((224, 224))  # doctest: +SKIP
    """
    intensity_range = validate_decoding_options(intensity_range, min_side)
    try:
        return Image.fromarray(
            decode_image(read_image_file(path), min_side).to_rgb(intensity_range)
        )
    except DecodingError as error:
        raise InputError(f'Cannot read the image {path}: {error}.') from error


def validate_decoding_options(
    intensity_range: Any, min_side: int | None = None
) -> IntensityRange | None:
    """Check the arguments of ``load_image``, and return ``intensity_range`` as two floats."""
    if min_side is not None:
        check_integer('`min_side`', min_side, 1)
    if intensity_range is None:
        return None
    with suppress(TypeError, ValueError):
        low, high = np.asarray(intensity_range, float).tolist()
        if -math.inf < low < high < math.inf:
            return low, high
    raise InputError(
        f'`intensity_range` must be two increasing, finite numbers, not {intensity_range!r}.'
    )


def read_image_file(path: str | Path) -> bytes:
    """Return the content of a regular file, or raise ``DecodingError``."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # Reading a pipe would block.
            raise DecodingError('it is not a regular file')
        if Path(path).stat().st_size > _MAX_FILE_BYTES:
            raise DecodingError('the file is larger than 1 GiB')
        return Path(path).read_bytes()
    except OSError as error:
        raise DecodingError(error.strerror) from error


def is_image_file(path: Path) -> bool:
    """Return whether a file starts with the signature of a supported format."""
    header = _read_header(path)
    # Pillow tests only two letters for these formats, which also start text files.
    if (image_format := _identify_format(header)) in ('BMP', 'PPM'):
        return bool(re.match(rb'BM.{4}\0{4}|P[1-6]\s+[#0-9]', header, re.DOTALL))
    return image_format is not None


def may_exceed_8_bits(path: Path) -> bool:
    """Return whether a file's signature allows samples of more than 8 bits."""
    header = _read_header(path)
    if (image_format := _identify_format(header)) == 'PNG':
        return header[_PNG_BIT_DEPTH_OFFSET:].startswith(bytes([16]))
    return image_format in (None, 'TIFF', 'JPEG2000', 'PPM')


def decode_image(content: bytes, min_side: int | None = None) -> DecodedImage:
    """Decode the first page of an image, and apply its orientation tag.

    Args:
        content: The bytes of the file.
        min_side: As in ``load_image``.

    Raises:
        DecodingError: If the content is damaged, too large, or not a supported image.
    """
    if not content:
        raise DecodingError('the file is empty')
    _register_formats()
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            return _decode_opened_image(image, content, min_side)
    except UnidentifiedImageError:  # Pillow has no mode for some TIFF layouts, such as float RGB.
        return _decode_with_opencv(content)
    except Image.DecompressionBombError as error:
        raise DecodingError('it has too many pixels') from error
    except DecodingError:
        raise
    except Exception as error:  # The codecs raise many exception types for damaged data.
        raise DecodingError(f'it is damaged ({str(error).strip()})') from error


@contextmanager
def suppress_decoder_logs() -> Iterator[None]:
    """Suppress Pillow's warnings and OpenCV's log output within the context.

    Pillow warns about metadata and large images, and OpenCV logs errors that the caller reports.
    """
    import cv2

    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', module='PIL')
            yield
    finally:
        cv2.utils.logging.setLogLevel(log_level)


@cache
def _register_formats() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()


def _read_header(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open('rb') as file:
                return file.read(_HEADER_BYTES)
    return b''


def _identify_format(header: bytes) -> str | None:
    _register_formats()
    checks = {name: Image.OPEN[name][1] for name in _FORMATS}
    header = header.ljust(_HEADER_BYTES, b'\0')
    return next((name for name, check in checks.items() if check and check(header) is True), None)


def _decode_opened_image(image: Image.Image, content: bytes, min_side: int | None) -> DecodedImage:
    is_jpeg = image.format in ('JPEG', 'MPO')
    # The other frames of a JPEG are previews or depth maps.
    page_count = 1 if is_jpeg else getattr(image, 'n_frames', 1)
    if is_jpeg:
        decoded = DecodedImage(_decode_jpeg(image, content, min_side))
    elif _needs_opencv(image, content):
        decoded = _decode_with_opencv(content)
        if image.mode == 'I;16' and 'transparency' in image.info:  # OpenCV ignores a gray key.
            is_opaque = decoded.color != image.info['transparency']
            decoded = decoded._replace(alpha=is_opaque.astype(np.float32))
    else:
        decoded = _split_channels(
            np.asarray(image.convert('RGBA' if image.has_transparency_data else 'RGB'))
        )
    # Both TIFF decoders have already applied the tag.
    orientation = 1 if image.format == 'TIFF' else _read_orientation(image)
    is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, (False, 1, 1))

    def orient(values: np.ndarray) -> np.ndarray:
        return (values.swapaxes(0, 1) if is_transposed else values)[::row_step, ::column_step]

    alpha = None if decoded.alpha is None else orient(decoded.alpha)
    return DecodedImage(orient(decoded.color), alpha, page_count)


def _read_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata does not affect the pixels.
        return 1


def _needs_opencv(image: Image.Image, content: bytes) -> bool:
    """Return whether to decode with OpenCV, because Pillow truncates deep color to 8 bits."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8
    if image.format == 'PNG':
        return content[_PNG_BIT_DEPTH_OFFSET] > 8
    return image.format in ('JPEG2000', 'PPM')


def _decode_jpeg(image: Image.Image, content: bytes, min_side: int | None) -> np.ndarray:
    """Decode with simplejpeg, which reports libjpeg's warnings, unlike Pillow and OpenCV."""
    import simplejpeg

    if min_side:
        image.draft(None, (min_side, min_side))
    try:
        pixels = simplejpeg.decode_jpeg(content, min_height=image.height, min_width=image.width)
        if pixels.shape[1::-1] == image.size:
            return pixels
    except ValueError as error:
        if 'Premature end of JPEG file' in str(error):
            raise DecodingError('the JPEG is truncated') from error
        if _JPEG_DAMAGE.search(str(error)) or _has_unread_jpeg_data(str(error), content):
            raise DecodingError('the JPEG data is corrupt') from error
    # Harmless deviations from the standard, and unusual chroma subsampling.
    return np.asarray(image.convert('RGB'))


def _has_unread_jpeg_data(warning: str, content: bytes) -> bool:
    """Return whether libjpeg skipped data at the end of a scan, other than a camera's padding."""
    import simplejpeg

    if not (match := _JPEG_UNREAD_BYTES.search(warning)):
        return False
    try:
        simplejpeg.decode_jpeg_header(content)
    except ValueError:  # The skipped bytes are between header segments.
        return False
    padding = rb'(.)\1{%d}\xff\xd9' % (min(int(match[1]), 16) - 1)
    return match[2] != 'd9' or not re.search(padding, content, re.DOTALL)


def _decode_with_opencv(content: bytes) -> DecodedImage:
    import cv2

    tags = _read_tiff_tags(content)
    if tags.get(ExifTags.Base.SamplesPerPixel, 1) > 1 and (
        tags.get(ExifTags.Base.PlanarConfiguration, 1) != 1
        or tags.get(ExifTags.Base.PhotometricInterpretation) != _TIFF_RGB
    ):  # OpenCV returns wrong or uninitialized pixels for these layouts.
        raise DecodingError('a TIFF of more than 8 bits must be grayscale or interleaved RGB')
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise DecodingError('it is damaged, or its format is not supported')
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        pixels = np.iinfo(np.uint16).max - pixels if pixels.dtype == np.uint16 else pixels
    if tags.get(ExifTags.Base.ExtraSamples) in (0, (0,)):  # A band such as infrared, not alpha
        pixels = np.atleast_3d(pixels)[..., :3]
    decoded = _split_channels(np.atleast_3d(pixels))
    return decoded._replace(color=decoded.color[..., ::-1])


def _read_tiff_tags(content: bytes) -> dict[int, Any]:
    """Return the tags of a TIFF's first page, even if Pillow has no mode for its pixels."""
    if not content.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return {}
    file = io.BytesIO(content)
    try:
        is_big_tiff = b'+' in content[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if is_big_tiff else 8))
        file.seek(tags.next)
        tags.load(file)
        return dict(tags)
    except Exception as error:
        raise DecodingError(f'it is damaged ({error})') from error


def _split_channels(pixels: np.ndarray) -> DecodedImage:
    """Separate the alpha channel of (H, W, C) pixels, which have one if C is 2 or 4."""
    if pixels.shape[2] % 2:
        return DecodedImage(pixels)
    opaque_value = 1 if pixels.dtype.kind == 'f' else np.iinfo(pixels.dtype).max
    color, alpha = pixels[..., :-1], pixels[..., -1:]
    # Some encoders fill an unused fourth channel with zeros.
    if alpha.min() >= opaque_value or not alpha.any():
        return DecodedImage(color)
    return DecodedImage(color, (alpha.astype(np.float32) / opaque_value).clip(0, 1))
