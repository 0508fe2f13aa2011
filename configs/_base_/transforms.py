# The papers' augmentations. Configs compose their views from these.
flip = dict(type='RandomFlip', prob=0.5)
zero_shift = dict(type='RandomShift', padding=4)
reflect_shift = dict(type='RandomShift', padding=4, padding_mode='reflect')
resized_crop_28 = dict(type='RandomResizedCrop', scale=28, crop_ratio_range=(0.2, 1.0))
resized_crop_32 = dict(resized_crop_28, scale=32)
jitter = dict(
    type='RandomColorJitter', brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, prob=0.8
)
greyscale = dict(
    type='RandomGrayscale', prob=0.2, keep_channels=True, channel_weights=(0.299, 0.587, 0.114)
)
cutout = dict(type='ClippedCutout', side=16)
rand_augment = dict(type='UniformRandAugment', num_operations=3)
