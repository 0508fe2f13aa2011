"""The image decoder, on real photos saved as cameras and instruments save them."""

import io
import os
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

import mmpll
from mmpll.decoding import is_image_file
from mmpll.labels.image_files import choose_intensity_range, loses_content

from support import ROOT

PHOTO = Image.open(ROOT / 'docs/flowers/new/sunflower-1.jpg').convert('RGB').resize((120, 80))
RGB, GRAY = np.asarray(PHOTO), np.asarray(PHOTO.convert('L'))
GRAY_AS_RGB = np.dstack([GRAY] * 3)
pillow_heif.register_heif_opener()


def load_pixels(path, **options):
    return np.asarray(mmpll.load_image(path, **options)).astype(int)


def encode_jpeg(image=PHOTO, **options):
    image.save(buffer := io.BytesIO(), 'JPEG', **options)
    return buffer.getvalue()


@pytest.mark.parametrize('suffix', ['png', 'tif', 'ppm', 'jp2'])
@pytest.mark.parametrize('expected', [RGB, GRAY_AS_RGB], ids=['color', 'gray'])
def test_11_bit_image_is_scaled_to_its_8_bit_original(suffix, expected):
    is_gray = expected is GRAY_AS_RGB
    path = f'deep.{"pgm" if is_gray and suffix == "ppm" else suffix}'
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]
    cv2.imwrite(path, (GRAY if is_gray else RGB[..., ::-1]).astype(np.uint16) * 8, lossless)
    assert np.abs(load_pixels(path) - expected).mean() < 2
    assert np.abs(load_pixels(path, intensity_range=(0, 4080)) - expected / 2).mean() < 2


@pytest.mark.parametrize('pixels', [RGB, GRAY_AS_RGB[..., :1]], ids=['color', 'gray'])
def test_float_tiff_with_nan_is_scaled_from_the_unit_range(pixels):
    values = pixels[..., ::-1] / np.float32(255)
    values[0, 0] = np.nan
    cv2.imwrite('float.tif', values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert (load_pixels('float.tif')[1:] == pixels[1:]).all()


@pytest.mark.parametrize(
    ('color', 'expected'), [(255, GRAY_AS_RGB), (0, GRAY_AS_RGB), (1, 255 - GRAY_AS_RGB)]
)
@pytest.mark.parametrize('depth', [8, 16])
def test_content_in_the_alpha_channel_is_visible(color, expected, depth):
    pixels = np.dstack([np.full_like(RGB, color), GRAY])
    cv2.imwrite('alpha.png', pixels if depth == 8 else pixels.astype(np.uint16) * 257)
    assert np.abs(load_pixels('alpha.png', intensity_range=(0, 65535)) - expected).max() <= 1


def test_float_image_with_overshoot_and_a_no_data_pixel_keeps_its_contrast():
    values = GRAY * np.float32(1.2 / GRAY.max())
    values[0, 0] = -9999
    cv2.imwrite('float.tif', values)
    assert np.abs(load_pixels('float.tif') - GRAY_AS_RGB).mean() < 15


def write_16_bit_tiff(path, pixels, photometric, planar=1, extra_tags=None):
    """Write (H, W, C) pixels without compression, in one strip per plane."""
    planes = [pixels] if planar == 1 else list(pixels.transpose(2, 0, 1))
    strips = [(plane.astype('<u2') * 257).tobytes() for plane in planes]
    height, width, channel_count = pixels.shape
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (16,) * channel_count, 259: 1, 262: photometric})
    tags.update({277: channel_count, 278: height, 284: planar, **(extra_tags or {})})
    tags[273] = tuple(len(strips[0]) * index for index in range(len(strips)))
    tags[279] = tuple(map(len, strips))
    with Path(path).open('wb') as file:
        tags.save(file)
        file.writelines(strips)


def test_16_bit_tiff_layouts_are_decoded_correctly_or_rejected():
    write_16_bit_tiff('inverted.tif', 255 - GRAY[..., None], photometric=0)
    assert (load_pixels('inverted.tif', intensity_range=(0, 65535)) == GRAY_AS_RGB).all()
    write_16_bit_tiff('infrared.tif', np.dstack([RGB, GRAY]), 2, extra_tags={338: 0})
    assert (load_pixels('infrared.tif', intensity_range=(0, 65535)) == RGB).all()
    write_16_bit_tiff('planar.tif', RGB, photometric=2, planar=2)
    write_16_bit_tiff('two-channels.tif', RGB[..., :2], photometric=1)
    for path in ('planar.tif', 'two-channels.tif'):
        with pytest.raises(mmpll.InputError, match='must be grayscale or interleaved RGB'):
            mmpll.load_image(path)


def test_transparent_gray_value_of_a_16_bit_png_becomes_white():
    Image.fromarray(np.array([[0, 25700]], np.uint16)).save('key.png', transparency=0)
    assert load_pixels('key.png', intensity_range=(0, 65535))[0, :, 0].tolist() == [255, 100]


@pytest.mark.parametrize(
    'intensity_range', [(5, 5), (9, 0), (1,), 5, 'ab', (0, np.inf), (0, np.nan)]
)
def test_invalid_intensity_range_is_rejected(intensity_range):
    with pytest.raises(mmpll.InputError, match='two increasing, finite numbers'):
        mmpll.load_image('unread.png', intensity_range)


def test_alpha_channel_of_zeros_is_ignored():
    Image.fromarray(np.dstack([RGB, 0 * GRAY])).save('unused-alpha.png')
    assert (load_pixels('unused-alpha.png') == RGB).all()


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize(
    'suffix', ['jpg', 'png', 'webp', 'tif', 'avif', 'heic', '16.png', '16.tif']
)
def test_orientation_tag_is_applied_once(suffix, orientation):
    is_deep = suffix.startswith('16')
    original = PHOTO.convert('L' if is_deep else 'RGB').resize((48, 32))
    original.getexif()[0x0112] = orientation
    stored = np.asarray(original)
    stored = Image.fromarray(stored.astype(np.uint16) * 257 if is_deep else stored)
    stored.save(f'photo.{suffix}', exif=original.getexif().tobytes(), quality=95)
    expected = np.asarray(ImageOps.exif_transpose(original).convert('RGB'))
    assert np.abs(load_pixels(f'photo.{suffix}') - expected).mean() < 10


@pytest.mark.parametrize('mode', ['L', 'CMYK', 'RGB'])
@pytest.mark.parametrize('progressive', [False, True])
def test_jpeg_matches_opencv(mode, progressive):
    Path('photo.jpg').write_bytes(encode_jpeg(PHOTO.convert(mode), progressive=progressive))
    difference = load_pixels('photo.jpg') - cv2.imread('photo.jpg')[..., ::-1]
    assert np.abs(difference).max() <= (2 if mode == 'CMYK' else 0)


@pytest.mark.parametrize('options', [{}, {'progressive': True}, {'restart_marker_rows': 1}])
@pytest.mark.parametrize('damage', ['zeroed', 'deleted'])
def test_jpeg_that_is_corrupted_in_the_middle_is_rejected(options, damage):
    content = encode_jpeg(PHOTO.resize((480, 320)), quality=95, **options)
    middle, replacement = len(content) // 2, bytes(512) if damage == 'zeroed' else b''
    Path('photo.jpg').write_bytes(content[:middle] + replacement + content[middle + 512 :])
    with pytest.raises(mmpll.InputError, match=r'photo\.jpg: the JPEG data is corrupt'):
        mmpll.load_image('photo.jpg')


def test_jpeg_with_harmless_padding_is_accepted():
    content = encode_jpeg()
    Path('plain.jpg').write_bytes(content)
    Path('end.jpg').write_bytes(content[:-2] + bytes(30) + content[-2:])
    Path('header.jpg').write_bytes(content.replace(b'\xff\xdb', b'pad\xff\xdb', 1))
    for path in ('end.jpg', 'header.jpg'):
        assert (load_pixels(path) == load_pixels('plain.jpg')).all()


@pytest.mark.parametrize(('min_side', 'expected'), [(None, 1001), (251, 501), (250, 251), (1, 126)])
def test_large_jpeg_is_decoded_at_a_reduced_size(min_side, expected):
    PHOTO.resize((1500, 1001)).save('large.jpg')
    assert mmpll.load_image('large.jpg', min_side=min_side).height == expected


def test_image_files_are_recognized_by_content():
    for name in ('BMP', 'JPEG', 'PNG', 'PPM', 'HEIF', 'TIFF'):
        PHOTO.save(name, name)
    Path('text').write_text('BMW,P1,label\n' * 9)
    Path('empty').touch()
    os.mkfifo('pipe')
    found = sorted(path.name for path in Path().iterdir() if is_image_file(path))
    assert found == ['BMP', 'HEIF', 'JPEG', 'PNG', 'PPM', 'TIFF']


@pytest.mark.parametrize(
    ('ranges', 'expected'),
    [
        ([None, (5, 5)], None),
        ([(0, 2000)] * 30 + [(0, 65535)], (0, 2048)),
        ([(0, 2000)] * 30 + [(0, 65535)] * 5, (0, 65536)),
        ([(30000, 30250), (30010, 30100)], (30000, 30256)),
        ([(-1000, 400)], (-1024, 512)),
    ],
)
def test_intensity_range_covers_all_images_except_rare_outliers(ranges, expected):
    assert choose_intensity_range(ranges) == expected


@pytest.mark.parametrize(
    ('image_range', 'expected'),
    [((0, 2000), False), ((0, 3000), False), ((0, 60000), True), ((0, 20), True), (None, False)],
)
def test_image_on_another_scale_is_detected(image_range, expected):
    assert loses_content(image_range, (0, 2048)) == expected
