//! `rowtide migrate`: a Debezium connector's JSON config as ours.
//!
//! Invariant: every option is carried over or listed, and no secret is printed. So a value is
//! printed only if its option is known to hold none.

mod leftovers;
mod names;
mod options;
mod sections;
mod tables;

use std::fmt::Write as _;

use rowtide_core::{Error, Result};
use tracing::warn;

use super::print;
use crate::cli::MigrateArgs;
use crate::input::Input;
use options::{Options, Weight};

/// One TOML table, in the order in which it was filled.
struct Section {
    header: &'static str,
    entries: Vec<(&'static str, toml::Value)>,
}

impl Section {
    fn new(header: &'static str) -> Self {
        let entries = Vec::new();
        Self { header, entries }
    }

    fn set(&mut self, key: &'static str, value: Option<impl Into<toml::Value>>) {
        self.entries.extend(value.map(|value| (key, value.into())));
    }
}

pub fn migrate(arguments: &MigrateArgs) -> Result<()> {
    let in_file = |error: Error| error.context(arguments.file.display());
    let json = Input::DEBEZIUM_CONFIG.read(&arguments.file)?;
    let mut options = Options::parse(&json).map_err(in_file)?;
    let mut sections = sections::translate(&mut options, arguments).map_err(in_file)?;
    sections.extend(tables::translate(&mut options));
    leftovers::classify(&mut options);

    let mut text = String::from("# Written by `rowtide migrate`. See docs/debezium.md.\n");
    for weight in [Weight::Lost, Weight::ToDo, Weight::Needless] {
        let mut notes = options.notes(weight).peekable();
        if notes.peek().is_some() {
            let _ = writeln!(text, "#\n# {}:", weight.heading());
        }
        for note in notes {
            let _ = writeln!(text, "#   {note}");
            if weight != Weight::Needless {
                warn!("{note}");
            }
        }
    }
    for Section { header, entries } in sections.iter().filter(|s| !s.entries.is_empty()) {
        text.push('\n');
        if !header.is_empty() {
            let _ = writeln!(text, "{header}");
        }
        for (key, value) in entries {
            let _ = writeln!(text, "{key} = {value}");
        }
    }
    print(text.trim_end())?;
    match options.notes(Weight::Lost).count() {
        0 => Ok(()),
        count => Err(Error::permanent(format!(
            "consumers would notice {count} of the options that were not carried over. They head \
             the printed config: settle each before you use it"
        ))),
    }
}
