//! Reads the config from a file and the environment. No message quotes a line, which could hold a
//! secret.

use std::path::Path;

use config::{File, FileFormat};
use rowtide_core::{Error, Result};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Config;
use crate::input::Input;

const PREFIX: &str = "ROWTIDE_";
const LIST_INDEX_MAX: usize = 9_999;
/// The one table whose keys are users' text.
const COLUMN_MAP: &str = "replace_columns";

impl Config {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        Self::read_part(file).and_then(complete)
    }

    /// Whatever keys are given, however few.
    pub fn read_part(file: Option<&Path>) -> Result<Self> {
        let table = match file {
            Some(path) => {
                parse(&Input::CONFIG.read(path)?).map_err(|e| e.context(path.display()))?
            }
            None => toml::Table::new(),
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        merge(&table, variables)
    }
}

/// Checks the file on its own, while a mistake still has a line.
fn parse(text: &str) -> Result<toml::Table> {
    let at = |offset: usize, message: &str| {
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        Error::config(format!(
            "line {line}: {}",
            message.trim().replace('\n', "; ")
        ))
    };
    let explain = |e: toml::de::Error| at(e.span().map_or(0, |span| span.start), e.message());
    let mut document = DeTable::parse(text).map_err(explain)?;
    fold_keys(document.get_mut()).map_err(|offset| at(offset, "this key is given twice"))?;
    Config::deserialize(Deserializer::from(document.clone())).map_err(explain)?;
    toml::Table::deserialize(Deserializer::from(document)).map_err(explain)
}

/// Puts keys in lower case. It fails with the offset of a key that then repeats another.
fn fold_keys(table: &mut DeTable) -> Result<(), usize> {
    for (key, mut value) in std::mem::take(table) {
        let (span, folded) = (key.span(), key.get_ref().to_lowercase());
        if folded != COLUMN_MAP {
            fold_nested_keys(value.get_mut())?;
        }
        if table
            .insert(Spanned::new(span.clone(), folded.into()), value)
            .is_some()
        {
            return Err(span.start);
        }
    }
    Ok(())
}

fn fold_nested_keys(value: &mut DeValue) -> Result<(), usize> {
    match value {
        DeValue::Table(table) => fold_keys(table),
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|i| fold_nested_keys(i.get_mut())),
        _ => Ok(()),
    }
}

fn merge(file: &toml::Table, variables: impl Iterator<Item = (String, String)>) -> Result<Config> {
    let file = File::from_str(&file.to_string(), FileFormat::Toml);
    let mut builder = config::Config::builder().add_source(file);
    for (name, value) in variables {
        if let Some(path) = key_path(&name)? {
            let unusable = |_| Error::config(format!("{name} does not name a config key"));
            builder = builder.set_override(path, value).map_err(unusable)?;
        }
    }
    builder
        .build()
        .and_then(config::Config::try_deserialize)
        .map_err(|e| Error::config(format!("in the {PREFIX} environment variables: {e}")))
}

fn complete(mut config: Config) -> Result<Config> {
    config
        .tables
        .iter_mut()
        .try_for_each(super::TableConfig::read_hash_key)?;
    config.complete();
    config.check()?;
    Ok(config)
}

/// `ROWTIDE_TABLES__0__NAME` is `tables[0].name`. A variable without a section is someone else's:
/// Kubernetes sets `ROWTIDE_PORT` for a service called rowtide.
fn key_path(variable: &str) -> Result<Option<String>> {
    let key = variable
        .strip_prefix(PREFIX)
        .unwrap_or_default()
        .to_lowercase();
    if key != "name" && !key.contains("__") {
        return Ok(None);
    }
    let mut path = String::new();
    for part in key.split("__") {
        path += &match part.parse::<usize>() {
            Ok(index) if index <= LIST_INDEX_MAX => format!("[{index}]"),
            Ok(_) => {
                return Err(Error::config(format!(
                    "{variable}: a list ends at {LIST_INDEX_MAX}"
                )));
            }
            Err(_) if path.is_empty() => part.to_owned(),
            Err(_) => format!(".{part}"),
        };
    }
    Ok(Some(path))
}

#[cfg(test)]
mod tests {
    use rowtide_core::Mode;
    use rowtide_sqlserver::{Login, Port};
    use secrecy::{ExposeSecret, SecretString};

    use super::*;

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variables = variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        merge(&parse(text)?, variables).and_then(complete)
    }

    #[test]
    fn letter_case_and_line_ends_do_not_matter() {
        let text = "Name = 'hr'\r\n[[TABLES]]\r\nNAME = '[dbo].[Emp]'\r\nMode = 'All_With_Old'\r\n\
                    Replace_Columns = { 'Tax.No' = 'x' }\r\n";
        let table = &read(text, &[]).unwrap().tables[0];
        assert_eq!(table.mode, Mode::AllWithOld);
        assert_eq!(table.replace_columns["Tax.No"], "x");
    }

    #[test]
    fn a_key_in_two_spellings_is_refused() {
        let error = read("name = 'a'\nNAME = 'b'", &[]).unwrap_err();
        assert!(error.message.contains("twice"), "{error}");
    }

    #[test]
    fn variables_reach_into_lists_and_stay_text() {
        let file = "name = 'hr'\n[source]\nhost = 'h'\ndatabase = 'd'\nuser = 'u'\n\
                    [[tables]]\nname = 'a'";
        let variables = [
            ("ROWTIDE_SOURCE__PASSWORD", "007"),
            ("ROWTIDE_SOURCE__PORT", "14330"),
            ("ROWTIDE_TABLES__0__EXCLUDE_COLUMNS__0", "a,b"),
            ("ROWTIDE_TABLES__1__NAME", "b"),
            ("ROWTIDE_PORT", "tcp://rowtide:9090"),
        ];
        let config = read(file, &variables).unwrap();
        let options = config.source.connect_options().unwrap();
        let is_given = |password: &SecretString| password.expose_secret() == "007";
        assert!(matches!(options.login, Login::Sql { password, .. } if is_given(&password)));
        assert_eq!(options.port, Port::Fixed(14330));
        assert_eq!(config.tables[0].exclude_columns, ["a,b"]);
        assert_eq!(config.tables[1].pattern().to_string(), "b");
    }

    #[test]
    fn an_unknown_variable_is_named() {
        let error = read("name = 'hr'", &[("ROWTIDE_SOURCE__PASWORD", "s3cret")]).unwrap_err();
        assert!(
            error.message.contains("pasword") && !error.message.contains("s3cret"),
            "{error}"
        );
    }

    #[test]
    fn a_mistyped_secret_is_not_shown() {
        for value in ["987654", "'987654", "x987654"] {
            let error = read(&format!("[source]\npassword = {value}"), &[]).unwrap_err();
            assert!(
                error.message.contains("line 2") && !error.message.contains("987654"),
                "{error}"
            );
        }
    }

    #[test]
    fn the_sample_file_is_valid() {
        let sample = include_str!("../../config/rowtide.toml");
        let config = read(sample, &[("ROWTIDE_SOURCE__PASSWORD", "x")]).unwrap();
        config.required_tables().unwrap();
        config.source.connect_options().unwrap();
        config.kafka.options(&config.name).unwrap();
    }
}
