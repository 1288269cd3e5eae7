"""An S3 server of its own, from conda-forge, for as long as a comparison needs it."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conda import installed

PORTS = {"master": 9910, "volume": 9911, "filer": 9912, "s3": 9913}


@contextmanager
def bucket(folder: Path) -> Iterator[str]:
    """The URL of an empty bucket on loopback, whose keys and endpoint are in the environment."""
    endpoint = f"http://127.0.0.1:{PORTS['s3']}"
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "testsecret"}
    os.environ.update(keys, AWS_ENDPOINT=endpoint, AWS_ALLOW_HTTP="true")
    folder.mkdir()
    command = [str(installed("seaweedfs") / "bin/weed"), "server", f"-dir={folder}", "-s3"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-s3.port.iceberg=0"]
    command += [f"-{service}.port={port}" for service, port in PORTS.items()]
    create = ["curl", "--silent", "--fail", "--noproxy", "*", "-X", "PUT", "-u", "test:testsecret"]
    create += ["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256:UNSIGNED-PAYLOAD"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run([*create, f"{endpoint}/bucket"], check=False).returncode:
                if server.poll() is not None:
                    raise RuntimeError(f"SeaweedFS did not start; are its ports free? {PORTS}")
                time.sleep(0.3)
            yield "s3://bucket"
        finally:
            server.kill()
