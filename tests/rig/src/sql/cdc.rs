//! Turning capture on and off, waiting for it, and cleaning up after it.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::{Sql, literal};
use crate::name::TableName;
use crate::wait::wait_until;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub [u8; 10]);

impl Lsn {
    /// As a T-SQL binary constant.
    pub fn literal(self) -> String {
        crate::text::bytes(&self.0)
    }

    fn from_cell(cell: &Value) -> Option<Self> {
        cell.as_str().map(|text| text.parse().expect("an LSN"))
    }
}

/// Accepts `0000002a:00000128:0003` and `0x0000002a000001280003`.
impl FromStr for Lsn {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim_start_matches("0x").replace(':', "")).map(Self)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = hex::encode(self.0);
        write!(f, "{}:{}:{}", &digits[..8], &digits[8..16], &digits[16..])
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Sql {
    /// Creates a table, captures it with net support, and waits until capture has reached it.
    #[track_caller]
    pub fn create_captured(&self, table: &str, columns: &str) {
        self.exec(format!("CREATE TABLE {table} ({columns})"));
        self.enable_capture(table, "@supports_net_changes = 1");
        self.wait_for_capture();
    }

    /// Calls `sp_cdc_enable_table` with further `arguments`, and does not wait for capture.
    #[track_caller]
    pub fn enable_capture(&self, table: &str, arguments: &str) {
        self.enable_database();
        self.call_for_table(
            "sp_cdc_enable_table",
            table,
            &format!("@role_name = NULL, {arguments}"),
        );
    }

    #[track_caller]
    pub fn disable_capture(&self, table: &str) {
        self.call_for_table("sp_cdc_disable_table", table, "@capture_instance = N'all'");
    }

    /// Turns CDC on for the database, if it is off, and adds the table `rig.marker`.
    #[track_caller]
    pub fn enable_database(&self) {
        // On a real server, databases that add their Agent jobs at once deadlock in msdb.
        static JOBS: Mutex<()> = Mutex::new(());

        if self.value("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()") == false {
            let _one_at_a_time = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
            self.exec("EXEC sys.sp_cdc_enable_db");
            self.exec("CREATE SCHEMA rig");
            self.exec("CREATE TABLE rig.marker (id int PRIMARY KEY)");
            self.call_for_table("sp_cdc_enable_table", "rig.marker", "@role_name = NULL");
        }
    }

    /// Returns once every earlier commit is in the change tables, and the maximum LSN is past it.
    ///
    /// Capture follows commit order, so it is enough to write a marker and see that arrive.
    #[track_caller]
    pub fn wait_for_capture(&self) {
        static NEXT: AtomicU32 = AtomicU32::new(1);

        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        self.exec(format!("INSERT INTO rig.marker VALUES ({id})"));
        let arrived = format!("SELECT COUNT(*) FROM cdc.rig_marker_CT WHERE id = {id}");
        wait_until("capture to catch up", || self.value(&arrived) == 1);
    }

    /// Lets capture catch up, then stops it.
    #[track_caller]
    pub fn stop_capture(&self) {
        // A real server refuses to stop a job that has yet to start.
        self.wait_for_capture();
        self.exec("EXEC sys.sp_cdc_stop_job @job_type = N'capture'");
    }

    #[track_caller]
    pub fn start_capture(&self) {
        // A real server's Agent refuses (22022) while the job is still stopping.
        wait_until("the capture job to start", || {
            match self.try_exec("EXEC sys.sp_cdc_start_job @job_type = N'capture'") {
                Err(error) if error.code() == Some(22022) => false,
                outcome => outcome.map(|()| true).expect("sp_cdc_start_job"),
            }
        });
    }

    /// Removes all that one capture instance holds so far, and returns its new minimum LSN.
    #[track_caller]
    pub fn clean_up(&self, instance: &str) -> Lsn {
        self.wait_for_capture();
        let watermark = self.max_lsn();
        self.clean_up_to(instance, watermark);
        watermark
    }

    /// Removes an instance's changes below `watermark`, which must be a captured commit.
    #[track_caller]
    pub fn clean_up_to(&self, instance: &str, watermark: Lsn) {
        self.exec(format!(
            "EXEC sys.sp_cdc_cleanup_change_table @capture_instance = {}, @low_water_mark = {}, @threshold = 5000",
            literal(instance),
            watermark.literal(),
        ));
    }

    #[track_caller]
    pub fn max_lsn(&self) -> Lsn {
        Lsn::from_cell(&self.value("SELECT sys.fn_cdc_get_max_lsn()")).expect("capture has run")
    }

    /// The commit of the table's newest captured change, in any of its instances.
    #[track_caller]
    pub fn last_change(&self, table: &str) -> Option<Lsn> {
        let instances = self.rows(format!(
            "SELECT capture_instance FROM cdc.change_tables WHERE source_object_id = OBJECT_ID({})",
            literal(&TableName::parse(table).to_string()),
        ));
        assert!(!instances.is_empty(), "{table} is not captured");
        let newest = instances.iter().map(|row| {
            let instance = row["capture_instance"].as_str().expect("a name");
            Lsn::from_cell(&self.value(format!(
                "SELECT MAX([__$start_lsn]) FROM cdc.[{instance}_CT]"
            )))
        });
        newest.max().flatten()
    }

    #[track_caller]
    fn call_for_table(&self, procedure: &str, table: &str, arguments: &str) {
        let name = TableName::parse(table);
        self.exec(format!(
            "EXEC sys.{procedure} @source_schema = {}, @source_name = {}, {arguments}",
            literal(name.schema),
            literal(name.table),
        ));
    }
}
