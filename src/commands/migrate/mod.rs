//! `rowtide migrate`: a Debezium connector's JSON config as ours.
//!
//! Invariant: every option is carried over or listed, and no secret is printed. So a value is
//! printed only if its option is known to hold none. A config that could publish more than
//! Debezium did has a line that makes every command refuse it, until a person deletes that line.

mod budget;
mod columns;
mod leftovers;
mod names;
mod options;
mod sections;
mod tables;

use std::fmt::Write as _;

use rowtide_core::{Error, Result};
use tracing::warn;

use super::print_verbatim;
use crate::cli::MigrateArgs;
use crate::input::Input;
use options::{Options, Weight};

/// No config has this key, so the error that it causes quotes it.
const STOP_LINE: &str = "settle_what_could_publish_more_then_delete_this_line = true";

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
    let (mut sections, databases) =
        sections::translate(&mut options, arguments).map_err(in_file)?;
    sections.extend(tables::translate(&mut options, &databases).map_err(in_file)?);
    leftovers::classify(&mut options);

    let text = render(&options, &sections);
    budget::check_bytes(text.len()).map_err(in_file)?;
    for weight in [Weight::Revealing, Weight::Lost, Weight::ToDo] {
        options.notes(weight).for_each(|note| warn!("{note}"));
    }
    print_verbatim(text.trim_end())?;
    let count = |weight| options.notes(weight).count();
    match (count(Weight::Revealing), count(Weight::Lost)) {
        (0, 0) => Ok(()),
        (0, lost) => Err(Error::permanent(format!(
            "consumers would notice {lost} of the options that were not carried over. They head \
             the printed config: settle each before you use it"
        ))),
        (revealing, _) => Err(Error::permanent(format!(
            "{revealing} of the rules that were not carried over may keep data out of the topics. \
             They head the printed config, which does not run until you have settled each and \
             deleted the line below them"
        ))),
    }
}

fn render(options: &Options, sections: &[Section]) -> String {
    let mut text = String::from("# Written by `rowtide migrate`. See docs/debezium.md.\n");
    for weight in [
        Weight::Revealing,
        Weight::Lost,
        Weight::ToDo,
        Weight::Needless,
    ] {
        if options.notes(weight).next().is_none() {
            continue;
        }
        let _ = writeln!(text, "#\n# {}:", weight.heading());
        for note in options.notes(weight) {
            let _ = writeln!(text, "#   {note}");
        }
        if weight == Weight::Revealing {
            let _ = writeln!(text, "{STOP_LINE}");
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
    text
}
