"""Recognise the head of a plain /predict request. uvicorn's parser judges any other."""

import re

from app.api.middleware import REQUEST_ID_PATTERN

MAX_HEAD_BYTES = 8192

# `(?(1)(?!))` fails if group 1 has matched before, so no header that we read may come twice.
# `GuardedProtocol` ignores an offer to upgrade, which Java's client makes, and so does this.
_HEAD = rb"""
    POST\ /predict\ HTTP/1\.1\r\n
    (?:
        (?: (?i:content-length):\ (?(1)(?!))([0-9]{1,9})
          | (?i:x-request-id):\ (?(2)(?!))(?:(%b)|[A-Za-z0-9_.:=-]*+[!-~][ -~]*+)
          | (?i:authorization):\ (?(3)(?!))([!-~][ -~]*+)
          | (?i:connection:\ (?:keep-alive|upgrade|upgrade,\ http2-settings))
          | (?!(?i:content-length|x-request-id|authorization|connection|proxy-connection
                  |transfer-encoding|content-encoding|expect):)
            [A-Za-z0-9_.-]++:[ -~]*+
        )\r\n
    )*
    (?(1)\r\n|(?!))
"""
match_head = re.compile(_HEAD % REQUEST_ID_PATTERN, re.VERBOSE).match
"""Its groups are the values of Content-Length, X-Request-ID if it is safe, and Authorization."""
