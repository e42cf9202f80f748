//! A table with a key of any kind, which is large enough for its load to be divided into ranges.

use rowtide_rig::{Config, Rig};

use super::modes::capture;
use super::tables::T;

pub const KEYED_ROWS: u64 = 2600;

/// Each row has a number, `n`, from which its key is made.
pub struct Key {
    /// The key's columns, and what follows them in `CREATE TABLE`.
    pub definition: &'static str,
    /// The values of those columns.
    pub values: &'static str,
    pub placement: &'static str,
}

const fn key(definition: &'static str, values: &'static str) -> Key {
    Key {
        definition,
        values,
        placement: "",
    }
}

pub const INTEGER: Key = key("id int PRIMARY KEY", "n");
pub const DESCENDING: Key = key("id bigint NOT NULL, PRIMARY KEY (id DESC)", "n");
pub const NONCLUSTERED: Key = key("id int PRIMARY KEY NONCLUSTERED", "n * 7919 % 10007");
pub const GUID: Key = key("id uniqueidentifier PRIMARY KEY", "NEWID()");
pub const DECIMAL: Key = key("id decimal(20, 4) PRIMARY KEY", "n / 8.0 - 100");
pub const BINARY: Key = key(
    "id varbinary(9) PRIMARY KEY",
    "CAST(n * 2 + 1 AS binary(4))",
);
/// One tenant has most of the rows.
pub const COMPOSITE: Key = key(
    "tenant int, id int, PRIMARY KEY (tenant, id)",
    "CASE WHEN n % 10 = 0 THEN n / 100 ELSE 7 END, n",
);
pub const MIXED_DIRECTIONS: Key = key(
    "tenant int, at datetime, id int, PRIMARY KEY (tenant DESC, at, id DESC)",
    "n % 3, DATEADD(millisecond, n % 5 * 3, CAST('2024-02-29' AS datetime)), n",
);
/// The server calls spellings equal that differ in case, and sorts hyphens in its own way.
pub const TEXT: Key = key(
    "code varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS, \
     name nvarchar(9) COLLATE Latin1_General_CS_AS, id int, PRIMARY KEY (code, name, id)",
    "CASE n % 5 WHEN 0 THEN 'ab' WHEN 1 THEN 'AB' WHEN 2 THEN 'Ab ' WHEN 3 THEN 'a-c' ELSE 'é' END, \
     CASE n % 2 WHEN 0 THEN N'x' ELSE N'X' END, n",
);
/// Its partitions are not in the key's order, and one of them is empty.
pub const PARTITIONED: Key = Key {
    placement: "ON by_month (day)",
    ..key(
        "id int, day date, PRIMARY KEY (id, day)",
        "n, DATEADD(day, n % 120, CAST('2024-01-01' AS date))",
    )
};

impl Key {
    /// Creates, fills and captures [`T`]. The filler gives it as many pages as a larger table has.
    pub fn create(&self, rig: &Rig, mode: &str) -> Config {
        rig.sql.exec(
            "CREATE PARTITION FUNCTION months (date) AS RANGE RIGHT FOR VALUES \
             ('2023-12-01', '2024-01-01', '2024-02-01', '2024-03-01', '2024-04-01'); \
             CREATE PARTITION SCHEME by_month AS PARTITION months ALL TO ([PRIMARY])",
        );
        rig.sql.exec(format!(
            "CREATE TABLE {T} (n int, v int, filler char(1500), {}) {}",
            self.definition, self.placement
        ));
        self.insert(rig, 1, KEYED_ROWS);
        capture(rig, T, mode);
        let config = rig.config().table(T).with("mode", mode);
        config.with("exclude_columns", vec!["filler"])
    }

    pub fn insert(&self, rig: &Rig, first: u64, last: u64) {
        rig.sql.exec(format!(
            "INSERT INTO {T} SELECT n, 0, '', {} \
             FROM (SELECT value AS n FROM GENERATE_SERIES({first}, {last})) AS numbers",
            self.values
        ));
    }
}
