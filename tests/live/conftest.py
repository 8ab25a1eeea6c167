import logging

import pytest


@pytest.fixture
def log_messages():
    """The list of messages logged so far. `caplog` would miss them once the CLI has disabled propagation."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("unshade.runtime.live")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield messages
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)
