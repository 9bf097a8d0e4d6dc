"""Print the lock file of the conda environment that runs this script. `make lock` uses it."""

import json
import sys
from importlib import metadata
from pathlib import Path

records = [json.loads(path.read_text()) for path in Path(sys.prefix, "conda-meta").glob("*.json")]
owned = {Path(sys.prefix, name).parent.name for record in records for name in record["files"]}
from_pip = [
    package
    for package in metadata.distributions()
    if any(file.name == "METADATA" and file.parent.name not in owned for file in package.files or [])
]
print("# Written by `make lock` from environment.yml. Do not edit.")
print("name: adr-inverse\nchannels:\n  - conda-forge\ndependencies:")
print(*sorted("  - {name}={version}={build}".format(**record) for record in records), sep="\n")
print("  - pip:")
print(*sorted(f"      - {package.name}=={package.version}" for package in from_pip), sep="\n")
