"""Turns titles into slugs for URLs."""

import re
import unicodedata


def slugify(title: str, limit: int = 60) -> str:
    """Returns the slug of `title`, in at most `limit` characters."""
    letters = unicodedata.normalize("NFKD", title.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    slug = "-".join(re.findall(r"[^\W_]+", plain))
    if not slug:
        raise ValueError(f"{title!r} has no letter or digit")
    if len(slug) <= limit:
        return slug
    return slug[: limit + 1].rpartition("-")[0] or slug[:limit]
