"""Programs from conda-forge, each in a folder of its own under `target`."""

import subprocess
from pathlib import Path

from engine import ROOT


def installed(package: str, prefix: Path | None = None) -> Path:
    """Its folder. It is fetched unless that has been done."""
    prefix = prefix or ROOT / "target" / package
    if not (prefix / "bin").exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, *channel, package], check=True)
    return prefix
