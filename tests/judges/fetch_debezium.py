"""Unpacks the jars that tests/debezium/jars.toml names. Arguments: that file, and a folder."""

import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path


def main(pins_file: Path, folder: Path) -> None:
    pins = tomllib.loads(pins_file.read_text())
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        requirement = Path(scratch, "requirements.txt")
        requirement.write_text(f"{pins['package']} --hash=sha256:{pins['sha256']}")
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--dest", scratch, "-r", requirement], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for jar in pins["jars"]:
                versioned = re.compile(rf".*/{jar}-\d[^/]*\.jar")
                (member,) = filter(versioned.fullmatch, wheel.namelist())
                (folder / Path(member).name).write_bytes(wheel.read(member))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
