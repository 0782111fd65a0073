"""A real S3 server, SeaweedFS, on loopback. The benchmarks use it too."""

import json
import subprocess
from contextlib import contextmanager
from functools import cached_property

from tests.support.requirements import PATIENCE, free_port, program
from tests.support.stores import BUCKET, StoreServer, serving, shared

ACCESS_KEY, SECRET_KEY = "tester", "tester-secret"


class S3Server(StoreServer):
    scheme = "s3"

    def environment(self, port=None):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }

    @cached_property
    def client(self):
        from obstore.store import S3Store

        endpoint = f"http://127.0.0.1:{self.port}"
        return S3Store(
            BUCKET,
            endpoint=endpoint,
            aws_endpoint_url_s3=endpoint,
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True, "timeout": "10m"},
        )


@contextmanager
def running_s3(folder):
    """Start SeaweedFS with its data in `folder`, and make the bucket."""
    weed = program(
        "weed", "install SeaweedFS, such as with `conda install -c conda-forge seaweedfs`"
    )
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = {name: free_port() for name in names}
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {
        "name": "tester",
        "actions": ["Admin", "Read", "Write", "List"],
        "credentials": keys,
    }
    (folder / "data").mkdir(parents=True)
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [weed, "server", "-dir=data", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=256"]
    command += ["-s3.port.iceberg=0", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with serving(command, folder, f"http://127.0.0.1:{ports['s3.port']}/healthz"):
        master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        subprocess.run(
            [weed, "shell", f"-master={master}"],
            input=f"s3.bucket.create -name {BUCKET}\n".encode(),
            cwd=folder,
            capture_output=True,
            check=True,
            timeout=PATIENCE,
        )
        yield S3Server(ports["s3.port"])


def shared_s3(tmp_path_factory):
    return shared(running_s3, tmp_path_factory.getbasetemp())
