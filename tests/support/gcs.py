"""A stand-in for Google Cloud Storage, whose emulators lack the XML API that obstore uses.

That API is nearly S3's, so a proxy translates it for SeaweedFS.
"""

import json
import time
from dataclasses import dataclass
from urllib.parse import quote, unquote

from tests.support.proxy import Proxy, Reply
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, S3Server


@dataclass(frozen=True)
class GcsServer(S3Server):
    """The product reaches it only through a `GcsProxy`."""

    scheme = "gs"

    def environment(self, port):
        url = f"http://127.0.0.1:{port}"
        account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
        account |= {"gcs_base_url": url, "disable_oauth": True}
        return {
            "GOOGLE_BASE_URL": url,
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
            "NO_PROXY": "127.0.0.1",
        }


class GcsProxy(Proxy):
    """A name takes one change a second, and deleting an absent object is an error."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.throttled = []
        self._changed_at = {}

    def answer(self, method, path, headers, body):
        name, mark, query = path.partition("?")
        name, query = quote(unquote(name)), query.replace("+", "%20")
        deletes = method == "DELETE" and not query
        if deletes and self._ask_s3("HEAD", name, {}, b"").status == 404:
            return Reply(404)
        if deletes or (method == "PUT" and not query) or (method == "POST" and "uploadId" in query):
            with self.lock:
                if time.monotonic() - self._changed_at.get(name, -1) < 1:
                    self.throttled.append((method, name))
                    return Reply(429)
                self._changed_at[name] = time.monotonic()
        reply = self._ask_s3(method, name + mark + query, headers, body)
        reply.headers = {n.replace("x-amz-", "x-goog-"): v for n, v in reply.headers.items()}
        return reply

    def _ask_s3(self, method, path, headers, body):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        if headers.pop("x-goog-if-generation-match", None) == "0":
            headers["if-none-match"] = "*"
        headers = {name.replace("x-goog-", "x-amz-"): value for name, value in headers.items()}
        headers["host"] = f"127.0.0.1:{self.upstream.port}"
        request = AWSRequest(method, f"http://{headers['host']}{path}", headers, body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(request)
        return super().answer(method, path, dict(request.headers), body)
