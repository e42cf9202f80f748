"""Creates, fills and reads a table through python-tds, which shares no code with tiberius.

A stand-in that only one driver had ever spoken to could share that driver's misreadings.
"""

import datetime
import json
import sys
import uuid
from decimal import Decimal

import pytds

PLUS_0530 = datetime.timezone(datetime.timedelta(hours=5, minutes=30))

# Each column's type, and a value to send as a parameter.
COLUMNS: dict[str, tuple[str, object]] = {
    "flag": ("bit", True),
    "tiny": ("tinyint", 255),
    "big": ("bigint", -(2**63)),
    "ratio": ("float", 0.1),
    "amount": ("decimal(18, 4)", Decimal("-12345678901234.5678")),
    "price": ("money", Decimal("1000000000000.0001")),
    "latin": ("varchar(20)", "caf\u00e9"),
    "wide": ("nvarchar(max)", "\u65e5\u672c\U0001f30a" * 3000),
    "raw": ("varbinary(8)", b"\x00\xff"),
    "guid": ("uniqueidentifier", uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")),
    "born": ("date", datetime.date(1582, 10, 10)),
    "clock": ("time(6)", datetime.time(23, 59, 59, 999999)),
    "moment": ("datetime2(6)", datetime.datetime.fromisoformat("9999-12-31T23:59:59.999999")),
    "zoned": ("datetimeoffset(3)", datetime.datetime(2024, 2, 29, 1, 2, 3, 4000, PLUS_0530)),
}


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"expected {expected!r:.500}, got {actual!r:.500}")


def main() -> None:
    login = json.loads(sys.argv[1])
    login["dsn"] = login.pop("host")
    with pytds.connect(**login, autocommit=False) as connection, connection.cursor() as cursor:
        columns = ", ".join(f"{name} {kind} NULL" for name, (kind, _) in COLUMNS.items())
        cursor.execute(f"CREATE TABLE dbo.judged (id int PRIMARY KEY, {columns})")
        values = [value for _, value in COLUMNS.values()]
        parameters = [pytds.Binary(v) if isinstance(v, bytes) else v for v in values]
        cursor.execute(f"INSERT INTO dbo.judged VALUES (1{', %s' * len(values)})", parameters)
        cursor.execute("INSERT INTO dbo.judged (id) VALUES (2)")
        connection.commit()

        cursor.execute("DELETE FROM dbo.judged")
        expect(cursor.rowcount, 2)
        connection.rollback()

        cursor.execute("SELECT * FROM dbo.judged ORDER BY id")
        expect(
            [tuple(row) for row in cursor.fetchall()], [(1, *values), (2, *[None] * len(values))]
        )

        try:
            cursor.execute("INSERT INTO dbo.judged (id) VALUES (1)")
        except pytds.IntegrityError as error:
            expect(error.number, 2627)
        else:
            sys.exit("a duplicate key was accepted")


if __name__ == "__main__":
    main()
