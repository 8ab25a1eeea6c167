"""Splitting a URL into its login and its address."""

import pytest

from unshade import ConfigError
from unshade.core.urls import Url


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("admin:pw@127.0.0.1/live@main", ("127.0.0.1/live@main", "admin", "pw")),
        ("admin:pw@127.0.0.1:554/a@127.0.0.2/b", ("127.0.0.1:554/a@127.0.0.2/b", "admin", "pw")),
        ("admin:pw@camera.invalid/live?user=a@b", ("camera.invalid/live?user=a@b", "admin", "pw")),
        ("admin:pw@[::1]:554/live@main", ("[::1]:554/live@main", "admin", "pw")),
        ("127.0.0.1:554/live@main", ("127.0.0.1:554/live@main", None, None)),
        ("admin:p@ss#1@camera/live", ("camera/live", "admin", "p@ss#1")),
        ("admin:s3cret@/#word@camera/live", ("camera/live", "admin", "s3cret@/#word")),
        ("admin:p%40ss%2F1@camera/live%40main", ("camera/live%40main", "admin", "p@ss/1")),
        ("viewer@:8554", (":8554", "viewer", None)),
        ("viewer:pw@", ("", "viewer", "pw")),
    ],
)
def test_login_belongs_to_first_host(text, expected):
    assert Url.parse(f"rtsp://{text}") == Url(f"rtsp://{expected[0]}", *expected[1:])


@pytest.mark.parametrize(
    "text", ["admin:pw@camera/live@main", "admin:p@s.s/1@127.0.0.1/a", "admin:123/4@camera", "a:pw@127.0.0.1:x/a@b"]
)
def test_ambiguous_host_is_rejected(text):
    with pytest.raises(ConfigError, match=r"^rtsp://\*\*\*: the host"):
        Url.parse(f"rtsp://{text}")
