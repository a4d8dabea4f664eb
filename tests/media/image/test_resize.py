"""Resizing equals Pillow's byte for byte."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.media.image.files import picture, save

pytestmark = pytest.mark.parametrize("decode", ["best", "baseline"], indirect=True)


@pytest.fixture(params=["bicubic", "bilinear", "lanczos"])
def check(request, decode):
    def assert_resized_like_pillow(before, after):
        image = picture(size=before)
        expected = np.asarray(image.resize(after, Image.Resampling[request.param.upper()]))
        actual = decode(save(image, "BMP"), size=after, filter=request.param)
        assert_array_equal(actual, expected, f"{before} to {after}")

    return assert_resized_like_pillow


def test_sides_of_one_pixel_and_around_a_vector(check):
    sizes = list(itertools.product([1, 5, 11, 32], [1, 15, 33]))
    for before, after in itertools.product(sizes, sizes):
        check(before, after)


def test_random_sizes_up_and_down(check):
    chance = random.Random(3)
    for _ in range(150):
        sides = [chance.randint(1, 200) for _ in range(4)]
        check(tuple(sides[:2]), tuple(sides[2:]))


def test_photograph_sizes_and_extreme_ratios(check):
    check((1000, 750), (992, 736))
    check((1283, 961), (96, 64))
    check((20011, 3), (7, 32))
    check((2, 2), (700, 500))


def test_very_tall_pictures_on_both_sides_of_the_change_in_pass_order(check):
    for height in (700, 701):
        for after in [(32, 320), (3, 320), (32, 800)]:
            check((7, height), after)
