import pytest
from slug import slugify


def test_req_1_words_are_joined_by_single_hyphens():
    assert slugify("  Hello,   World! ") == "hello-world"


def test_req_2_accents_are_dropped():
    assert slugify("Crème brûlée") == "creme-brulee"


@pytest.mark.parametrize(("limit", "slug"), [(7, "one-two"), (6, "one"), (2, "on")])
def test_req_3_a_long_slug_is_cut(limit, slug):
    assert slugify("one two three", limit) == slug


def test_req_4_a_title_without_words_is_refused():
    with pytest.raises(ValueError, match="no letter or digit"):
        slugify("?!")
