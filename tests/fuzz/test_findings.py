"""What the fuzzers found, each with the others of its kind."""

import pytest

from broker.protocol import messages


@pytest.mark.parametrize("method", [messages.SEND, messages.STREAM])
@pytest.mark.parametrize("message", [{}, {"unknown": 1}, {"messageId": "", "parts": None}])
def test_a_message_with_no_member_that_is_known_is_malformed(method, message):
    with pytest.raises(messages.Malformed, match="messageId is required"):
        messages.checked_request(method, {"message": message})
