"""The classification of addresses, and their redaction in labels and logs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sessions import make_test_source

from unshade.errors import LiveError
from unshade.runtime.live.session import LiveSession
from unshade.runtime.live.urls import is_pipeline_description, redact_address


@given(st.text(":/#?! &=xyz", max_size=8))
def test_redacted_address_has_no_part_of_password(infix):
    password = f"QQ{infix}ZZ"
    url = f"rtsp://admin:{password}@127.0.0.1/a"
    for address in (url, f'rtspsrc location="{url}" ! decodebin', f'rtspsrc user-pw="{password}" ! decodebin'):
        label = redact_address(address)
        assert "QQ" not in label
        assert "ZZ" not in label


def test_session_redacts_secrets_in_its_logs(remover, log_messages):
    failing_sink = "identity name=token=S3cret error-after=1 ! fakesink"
    session = LiveSession(remover.stream(), make_test_source(frame_count=15), [failing_sink, "null"])
    with pytest.raises(LiveError):
        session.run()
    assert "token=***" in log_messages[-1]
    assert "S3cret" not in "".join(log_messages)


@pytest.mark.parametrize(
    "address",
    ["queue up.mp4", "wow! great.mkv", "a ! b.mp4", "out.mkv", "take=1 ! x.mkv", "a ! take=1.mkv", "a ! my take=1.mkv"],
)
def test_file_name_is_not_a_description(address):
    assert not is_pipeline_description(address)


@pytest.mark.parametrize("address", ["fakesink", "filesink location=a.mp4", "typo ! filesink location=a.mp4"])
def test_description_is_recognised(address):
    assert is_pipeline_description(address)
