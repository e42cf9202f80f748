//! Keeps capture from making the application's writes fail.
//!
//! Once a large object is captured, the server refuses any write to it that exceeds `max text repl
//! size`, which is 64 KiB by default.

use rowtide_core::{Column, TableName};
use rowtide_sqlserver::inspect::{Fix, LIFT_WRITE_LIMIT, LimitCheck, Setup, WriteLimit};

use super::prerequisite::Prerequisite;

/// The limit that new capture instances must respect.
#[derive(Clone, Copy)]
pub struct LargeObjects<'a> {
    pub setup: &'a Setup,
    /// The operator has agreed that large writes may fail.
    pub is_accepted: bool,
}

impl LargeObjects<'_> {
    /// The check for a statement that captures a table whose columns are not known yet.
    pub fn check_in_script(self) -> Option<LimitCheck> {
        self.applies()
            .then(|| match self.setup.release.hides_server() {
                true => LimitCheck::Assume,
                false => LimitCheck::Read,
            })
    }

    /// Gives `unmet` the fix that begins to capture `columns`, or else says why that must not run.
    pub fn guard<'c>(
        self,
        unmet: Prerequisite,
        fix: Fix,
        columns: impl Iterator<Item = &'c Column>,
    ) -> Prerequisite {
        let Some(names) = large_names(columns).filter(|_| self.applies()) else {
            return unmet.with_fix(fix);
        };
        let harm = match self.setup.write_limit {
            WriteLimit::Bytes(limit) => {
                format!("the application's writes of more than {limit} bytes to {names} would fail")
            }
            _ => format!(
                "the application's large writes to {names} would fail unless max text repl size is \
                 lifted, which the server does not show to this login"
            ),
        };
        let way = match self.setup {
            setup if setup.release.hides_server() => "set mode = \"change-tracking\"",
            setup if setup.is_rds => "set max text repl size to -1 in the RDS parameter group",
            setup if setup.write_limit == WriteLimit::Unknown => {
                "lift the limit and run `rowtide enable --admin-user`"
            }
            _ => "lift the limit for the whole server",
        };
        let advice = format!(
            "With CDC, {harm}. Add {names} to exclude_columns, or run `rowtide enable \
             --accept-write-limit`, or {way}"
        );
        Prerequisite {
            suggestion: lift(self.setup),
            ..unmet.with_advice(&advice)
        }
    }

    fn applies(self) -> bool {
        !self.is_accepted && self.setup.write_limit != WriteLimit::Lifted
    }
}

/// The warning for columns that are captured already.
pub fn limited_writes(
    table: &TableName,
    columns: &[Column],
    setup: &Setup,
) -> Option<Prerequisite> {
    let (WriteLimit::Bytes(limit), Some(names)) = (setup.write_limit, large_names(columns.iter()))
    else {
        return None;
    };
    let reason =
        format!("under CDC, the application's writes of more than {limit} bytes to {names} fail");
    Some(Prerequisite {
        suggestion: lift(setup),
        ..Prerequisite::note(table, reason)
    })
}

fn large_names<'c>(columns: impl Iterator<Item = &'c Column>) -> Option<String> {
    let large = columns.filter(|column| column.sql.max_bytes.is_none());
    let names: Vec<_> = large.map(|column| column.name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Azure SQL Database and RDS do not let `sp_configure` change it.
fn lift(setup: &Setup) -> Option<String> {
    (!setup.release.hides_server() && !setup.is_rds).then(|| LIFT_WRITE_LIMIT.into())
}
