//! Runs the steps of a migration in order.

use rowtide_core::{Error, Result};
use strum::VariantArray;

use super::options::{Options, Severity};
use super::render::render;
use super::settings::{self, Overrides};
use super::{budget, tables, unmapped};

pub struct Migration {
    /// The rowtide config, with every note as a comment at its top.
    pub config: String,
    /// The notes that a person must act on.
    pub warnings: Vec<String>,
    /// An error if the config would not publish the same events as Debezium.
    pub outcome: Result<()>,
}

pub fn translate(json: &str, overrides: &Overrides) -> Result<Migration> {
    let mut options = Options::parse(json)?;
    let (mut sections, databases) = settings::translate(&mut options, overrides)?;
    sections.extend(tables::translate(&mut options, &databases)?);
    unmapped::classify(&mut options);

    let config = render(&options, &sections);
    budget::check_bytes(config.len())?;
    let all = Severity::VARIANTS.iter().copied();
    let serious = all.filter(|severity| *severity != Severity::NotNeeded);
    let notes = serious.flat_map(|severity| options.notes(severity));
    Ok(Migration {
        config,
        warnings: notes.map(String::from).collect(),
        outcome: outcome(&options),
    })
}

fn outcome(options: &Options) -> Result<()> {
    let count = |severity| options.notes(severity).count();
    match (count(Severity::ExposesData), count(Severity::ChangesEvents)) {
        (0, 0) => Ok(()),
        (0, changing) => Err(Error::permanent(format!(
            "consumers would notice {changing} of the options that were not carried over. They head \
             the printed config: settle each before you use it"
        ))),
        (exposing, _) => Err(Error::permanent(format!(
            "{exposing} of the rules that were not carried over may keep data out of the topics. \
             They head the printed config, which does not run until you have settled each and \
             deleted the line below them"
        ))),
    }
}
