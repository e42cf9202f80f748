//! A table's capture instances, and which of them `run` reads.

use std::collections::BTreeSet;

use rowtide_core::{CaptureId, Result, TableFacts, find_by_name};
use rowtide_sqlserver::inspect::{CaptureInstance, Coverage};

use crate::pipeline::reader::captures::wanted_captures;
use crate::pipeline::reader::describe::KnownTable;

pub struct Instance {
    pub settings: CaptureInstance,
    pub coverage: Coverage,
    /// The login is in its gating role, or it has none.
    pub is_readable: bool,
}

pub struct Instances {
    /// Oldest first.
    pub all: Vec<Instance>,
    /// The place in `all` of the one that the checkpoint names.
    current: Option<usize>,
    /// The place of the one that `run` stays in, or switches to.
    best: Option<usize>,
}

impl Instances {
    pub fn new(all: Vec<Instance>, table: &KnownTable) -> Result<Self> {
        let names = || all.iter().map(|instance| instance.settings.name.as_str());
        if let Some(configured) = &table.config.capture_instance {
            // This fails if the name could mean either instance.
            find_by_name(configured, names())?;
        }
        let place = |id: &CaptureId| names().position(|name| id.instance_name() == Some(name));
        // An administrator may have read the catalog, and can read every instance.
        let mut facts = TableFacts::clone(table.facts);
        for capture in &mut facts.captures {
            capture.is_readable = place(&capture.id).is_some_and(|i| all[i].is_readable);
        }
        let current = table.checkpoint.stream.as_ref().map(|s| &s.origin.capture);
        let current = current.filter(|id| facts.capture(id).is_some());
        let wanted = wanted_captures(table.config, &facts, current).unwrap_or_default();
        Ok(Self {
            best: wanted.last().and_then(|capture| place(&capture.id)),
            current: current.and_then(place),
            all,
        })
    }

    /// The instance that `run` ends up reading, if the config allows any.
    pub fn best(&self) -> Option<&Instance> {
        self.best.map(|place| &self.all[place])
    }

    /// The instance whose settings a new one would take.
    pub fn best_or_newest(&self) -> Option<&Instance> {
        self.best().or(self.all.last())
    }

    /// The instance that `run` still reads, if it is going to switch to the other.
    pub fn leaving(&self) -> Option<&Instance> {
        let place = self.current.filter(|place| Some(*place) != self.best);
        place.map(|place| &self.all[place])
    }

    /// The second instance, if `run` does not end up reading it.
    pub fn other(&self) -> Option<&Instance> {
        self.all.get(1 - self.best?.min(1))
    }

    /// The instance that the one in use has replaced. One that is newer, or that `run` could never
    /// have read in its place, belongs to another tool.
    pub fn left(&self, needs_net: bool) -> Option<&Instance> {
        let [older, newer] = &self.all[..] else {
            return None;
        };
        let is_left = (self.current, self.best) == (Some(1), Some(1))
            && older.is_readable
            && (older.settings.supports_net || !needs_net)
            && (older.coverage.withheld).is_disjoint(&newer.coverage.captured);
        is_left.then_some(older)
    }

    /// The ids of the columns that some instance captures.
    pub fn captured(&self) -> BTreeSet<i32> {
        let columns = self.all.iter().flat_map(|i| &i.coverage.captured);
        columns.copied().collect()
    }
}
