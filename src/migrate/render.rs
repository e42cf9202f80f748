//! Writes the migrated config as TOML, with the notes as comments.

use std::fmt::Write as _;

use strum::VariantArray;

use super::options::{Options, Severity};

/// No config has this key, so every command refuses it, with an error that quotes it.
const STOP_LINE: &str = "settle_what_could_publish_more_then_delete_this_line = true";

/// One TOML table. Its keys are written in the order in which they were set.
pub struct Section {
    header: &'static str,
    entries: Vec<(&'static str, toml::Value)>,
}

impl Section {
    pub fn new(header: &'static str) -> Self {
        let entries = Vec::new();
        Self { header, entries }
    }

    pub fn set(&mut self, key: &'static str, value: Option<impl Into<toml::Value>>) {
        self.entries.extend(value.map(|value| (key, value.into())));
    }
}

pub fn render(options: &Options, sections: &[Section]) -> String {
    let mut text = String::from("# Written by `rowtide migrate`. See docs/debezium.md.\n");
    for &severity in Severity::VARIANTS {
        if options.notes(severity).next().is_none() {
            continue;
        }
        let _ = writeln!(text, "#\n# {severity}:");
        for note in options.notes(severity) {
            let _ = writeln!(text, "#   {note}");
        }
        if severity == Severity::ExposesData {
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
