//! Since when a table has had changes that are not yet published.

use chrono::{DateTime, Utc};

use crate::pipeline::status::StatusWriter;

pub struct Lag {
    /// `None` while no change is waiting.
    behind_since: Option<DateTime<Utc>>,
    /// When the previous run was last caught up. A table that starts behind is behind since then.
    previous_run: Option<DateTime<Utc>>,
    status: StatusWriter,
}

impl Lag {
    pub fn new(previous_run: Option<DateTime<Utc>>, status: StatusWriter) -> Self {
        Self {
            behind_since: None,
            previous_run,
            status,
        }
    }

    /// Records whether the table was behind at the time `at`.
    pub fn update(&mut self, is_behind: bool, at: DateTime<Utc>) {
        let since = self.previous_run.take().unwrap_or(at);
        self.set(is_behind.then(|| self.behind_since.unwrap_or(since)));
    }

    pub fn set(&mut self, behind_since: Option<DateTime<Utc>>) {
        self.behind_since = behind_since;
        self.status
            .update(|status| status.behind_since = behind_since);
    }

    pub fn behind_since(&self) -> Option<DateTime<Utc>> {
        self.behind_since.or(self.previous_run)
    }
}
