//! What `check` has found, and how it is shown.

use std::collections::HashMap;
use std::fmt::Display;

use rowtide_core::{Error, ErrorKind, Result};

use crate::commands::print;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(PartialEq)]
struct Finding {
    level: Level,
    subject: String,
    text: String,
    /// T-SQL.
    fix: Option<String>,
}

#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    /// Each subject's places in `all`.
    places: HashMap<String, Vec<usize>>,
}

impl Findings {
    pub fn add(&mut self, level: Level, subject: impl Display, text: impl Display) {
        self.add_with_fix(level, subject, text, None);
    }

    pub fn add_with_fix(
        &mut self,
        level: Level,
        subject: impl Display,
        text: impl Display,
        fix: Option<String>,
    ) {
        let (subject, text) = (subject.to_string(), text.to_string());
        // Two checks can meet the same fault.
        if !self
            .about(&subject)
            .any(|known| known.text.ends_with(&text))
        {
            let places = self.places.entry(subject.clone()).or_default();
            places.push(self.all.len());
            self.all.push(Finding {
                level,
                subject,
                text,
                fix,
            });
        }
    }

    /// Notes the error, if there is one.
    pub fn take<T>(&mut self, subject: impl Display, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|error| self.add(Level::Error, subject, error))
            .ok()
    }

    pub fn has_error(&self, subject: impl Display) -> bool {
        self.about(&subject.to_string())
            .any(|finding| finding.level == Level::Error)
    }

    fn about(&self, subject: &str) -> impl Iterator<Item = &Finding> {
        let places = self.places.get(subject).into_iter().flatten();
        places.map(|&place| &self.all[place])
    }

    /// Prints every finding, and fails with `kind` if any is an error.
    pub fn conclude(self, kind: ErrorKind) -> Result<()> {
        for Finding {
            level,
            subject,
            text,
            fix,
        } in &self.all
        {
            print(format_args!("{:<8} {subject}: {text}", level.to_string()))?;
            if let Some(fix) = fix {
                print(format_args!("{:<10} {fix}", ""))?;
            }
        }
        let count = |level| self.all.iter().filter(|f| f.level == level).count();
        let (errors, warnings) = (count(Level::Error), count(Level::Warning));
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let summary = format!(
            "{errors} error{}, {warnings} warning{}",
            plural(errors),
            plural(warnings)
        );
        match errors {
            0 => print(summary).map(drop),
            _ => Err(Error::new(kind, summary)),
        }
    }
}
