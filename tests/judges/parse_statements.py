"""Puts every statement that the stand-in was sent through Microsoft's T-SQL parser.

The stand-in's own parser accepts more than SQL Server does. maxdop wraps ScriptDom, the parser
of Microsoft's tools; its 2016 grammar is that of the oldest server that rowtide supports.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

MAXDOP = Path(sys.executable).with_name("maxdop")
NEWER_THAN_2016 = b"SELECT 1 WHERE 1 IS DISTINCT FROM 2"


def objection(statement: bytes) -> str | None:
    """The parser's complaint about a statement, if it has one."""
    result = subprocess.run(
        [MAXDOP, "--parser-version", "2016"], input=statement, capture_output=True, check=False
    )
    return result.stderr.decode(errors="replace").strip() if result.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds <sender>-<hash>.sql files")
    parser.add_argument("--expect-product", action="store_true", help="fail if it sent nothing")
    arguments = parser.parse_args()

    if objection(NEWER_THAN_2016) is None:
        sys.exit("the parser accepted syntax that SQL Server 2016 lacks")
    files = sorted(arguments.folder.glob("*.sql"))
    senders = Counter(file.name.partition("-")[0] for file in files)
    if not files or (arguments.expect_product and not senders["product"]):
        sys.exit(f"too few statements were recorded: {dict(senders)}")

    rejected = 0
    for file in files:
        if (complaint := objection(file.read_bytes())) is not None:
            rejected += 1
            print(f"{file.name}: {complaint}\n{file.read_text(encoding='utf-8')[:2000]}\n")
    print(
        f"T-SQL parser: {senders['product']} distinct statements from the product, "
        f"{senders['scenario']} from the scenarios, {rejected} rejected"
    )
    return 1 if rejected else 0


if __name__ == "__main__":
    sys.exit(main())
