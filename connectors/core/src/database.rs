//! What holds for a whole source database.

#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    pub name: String,
    /// Changes when the database is restored. `None` where the server does not show it.
    pub fork: Option<String>,
    pub cdc_enabled: bool,
    pub snapshot_allowed: bool,
    pub read_only: bool,
    /// How far the server's clock is ahead of UTC.
    pub utc_offset_minutes: i32,
}
