"""``mmpll extract-features``: the feature vectors of image files."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmpll.decoding import suppress_decoder_logs, validate_decoding_options
from mmpll.devices import use_device
from mmpll.errors import InputError, check_integer, format_truncated_list
from mmpll.fitting.backbones import DEFAULT_BACKBONE, find_backbone
from mmpll.fitting.features import compute_features
from mmpll.labels.image_files import (
    choose_intensity_range,
    describe_content_loss,
    inspect_high_depth_images,
    inspect_images,
    log_image_warnings,
    loses_content,
)
from mmpll.labels.listing import find_images
from mmpll.ownership import check_replaceable, write_output


def extract_features(
    paths: str | Path | Sequence[str | Path],
    backbone: str | Path | None = None,
    image_size: int | None = None,
    *,
    out: str | Path | None = None,
    intensity_range: Sequence[float] | None = None,
    nproc: int = 1,
    device: str | None = None,
) -> np.ndarray:
    """Compute one feature vector per image with a pretrained backbone.

    Each vector is cached by the image's content, so a later call computes only new images.

    Args:
        paths: Image files, one image file, or a directory to search recursively.
        backbone: 'timm/NAME', an mmpretrain model name, or a config file whose backbone loads
            weights. Defaults to DINOv2 ViT-S/14.
        image_size: The input height and width in pixels. Defaults to 224, or to the only size that
            the backbone accepts.
        out: An ``.npz`` file to write, with the arrays ``features`` and ``images``, and
            ``intensity_range`` if there is one. Defaults to no output.
        intensity_range: The values that become 0 and 255 in images of more than 8 bits. By default
            it is measured on ``paths``, and logged.
        nproc: The number of processes that share the images, one per GPU. Defaults to 1.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'. Defaults to the environment variable
            ``MMPLL_DEVICE``, or to 'auto', which selects CUDA if it is usable.

    Returns:
        (N, D) float32 features, in the order of ``paths``. A directory is sorted by path.

    Raises:
        InputError: If an argument is invalid, an image cannot be read, or ``out`` is a file that
            must not be overwritten.
        RunError: If the disk is full, or a process of a distributed job fails.

    Example:
        >>> import mmpll
        >>> mmpll.extract_features(['fox.jpg', 'wolf.heic']).shape  # doctest: +SKIP
        (2, 384)
    """
    if isinstance(paths, str | os.PathLike):
        root, names = find_images(Path(paths).expanduser())
    else:
        try:
            root, names = Path(), [os.fspath(path) for path in paths]
        except TypeError as error:
            raise InputError(f'`paths` must be a path or a list of paths ({error}).') from error
    if not names:
        raise InputError('`paths` is empty. Give at least one image file.')
    if out is not None:
        out = Path(out).expanduser()
        if out.suffix != '.npz':
            raise InputError(f'`out` must be an .npz file, not {out}.')
        check_replaceable(out, 'features')
    # A `Path` takes several times the memory of a string.
    files = [str((root / name).expanduser().absolute()) for name in names]
    intensity_range = validate_decoding_options(intensity_range)
    check_integer('`nproc`', nproc, 1)
    with use_device(device), suppress_decoder_logs():
        selected = find_backbone(str(backbone or DEFAULT_BACKBONE))
        if not selected.is_pretrained:
            raise InputError(f'{selected.name} has no trained weights. Give another `backbone`.')
        if image_size is not None:
            check_integer('`image_size`', image_size, 8, 2048)
        if not selected.try_loading(image_size or selected.sizes[0]):
            selected = selected.with_native_size()
            if image_size not in (None, *selected.sizes):
                raise InputError(
                    f'{selected.name} does not accept `image_size={image_size}`. It was trained '
                    f'at {selected.sizes[0]} pixels.'
                )
        intensity_range = _select_intensity_range(files, intensity_range)
        image_size = image_size or selected.sizes[0]
        try:
            features = compute_features(files, selected, image_size, intensity_range, nproc)
        except InputError:
            _check_images_are_readable(files)  # Only now, because it decodes every image.
            raise
    if out is not None:
        arrays = {'features': features, 'images': np.array(names)}
        arrays |= {'intensity_range': np.array(intensity_range)} if intensity_range else {}
        with write_output(out, 'features') as temporary_path, temporary_path.open('wb') as file:
            np.savez(file, allow_pickle=False, **arrays)
    return features


def _select_intensity_range(
    files: list[str], intensity_range: Sequence[float] | None
) -> Sequence[float] | None:
    """Return the given range or else the measured one, and warn about content that is not used."""
    logger, results = logging.getLogger('mmpll'), inspect_high_depth_images(files)
    if intensity_range is None:
        intensity_range = choose_intensity_range(
            result.intensity_range for result in results.values()
        )
        if intensity_range:
            logger.warning(
                f'Images of more than 8 bits are scaled from {intensity_range[0]:g} to '
                f'{intensity_range[1]:g}. Give this intensity range for comparable features of '
                'other images.'
            )
    warnings = []
    for path, result in results.items():
        if loses_content(result.intensity_range, intensity_range):
            warnings.append((describe_content_loss(intensity_range), path))
        if result.page_count > 1:
            warnings.append(('Only the first page is used', path))
    log_image_warnings(warnings)
    return intensity_range


def _check_images_are_readable(files: list[str]) -> None:
    results = zip(files, inspect_images(Path(), files), strict=True)
    if errors := [f'{path}: {result.error}' for path, result in results if result.error]:
        listing = format_truncated_list(errors, 20, separator='\n')
        raise InputError(
            f'Unreadable images ({len(errors):,}):\n{listing}\nSave them again as JPEG or PNG, or '
            'remove them.'
        )
