//! Turning Change Tracking on, and reading its versions.

use super::{Sql, literal};
use crate::name::TableName;

impl Sql {
    /// Turns Change Tracking on for a table, and for the database if it is off.
    #[track_caller]
    pub fn enable_tracking(&self, table: &str) {
        let databases =
            "SELECT COUNT(*) FROM sys.change_tracking_databases WHERE database_id = DB_ID()";
        if self.value(databases) == 0 {
            self.exec("ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON");
        }
        let table = TableName::parse(table);
        self.exec(format!("ALTER TABLE {table} ENABLE CHANGE_TRACKING"));
    }

    #[track_caller]
    pub fn is_tracked(&self, table: &str) -> bool {
        self.value(format!(
            "SELECT COUNT(*) FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID({})",
            literal(&TableName::parse(table).to_string()),
        )) == 1
    }

    #[track_caller]
    pub fn current_version(&self) -> i64 {
        let version = self.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()");
        version.as_i64().expect("Change Tracking is on")
    }

    /// The version of the table's newest tracked change.
    #[track_caller]
    pub fn last_version(&self, table: &str) -> Option<i64> {
        let table = TableName::parse(table);
        self.value(format!(
            "SELECT MAX(c.SYS_CHANGE_VERSION) FROM CHANGETABLE(CHANGES {table}, NULL) AS c"
        ))
        .as_i64()
    }
}
