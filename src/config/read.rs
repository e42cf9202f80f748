//! Reads the config from a file and the environment. No message quotes a line, which could hold a
//! secret.

use std::ffi::OsString;
use std::path::Path;

use rowtide_core::{Error, Result};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::misplaced::{holds_secret, may_hold_secret};
use super::{Config, environment};
use crate::input::Input;

const LIST_ITEMS_MAX: usize = 10_000;
/// The one table whose keys are users' text.
const COLUMN_MAP: &str = "replace_columns";

impl Config {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        Self::read_part(file).and_then(complete)
    }

    /// Whatever keys are given, however few.
    pub fn read_part(file: Option<&Path>) -> Result<Self> {
        let text = file.map(|path| Input::CONFIG.read(path)).transpose()?;
        let file = file.unwrap_or(Path::new(""));
        merge(file, &text.unwrap_or_default(), std::env::vars_os())
    }
}

/// Something that is wrong at an offset of the file. Each variable has an offset past its end.
struct Mistake {
    offset: usize,
    message: String,
}

impl Mistake {
    fn at<T>(item: &Spanned<T>, message: impl Into<String>) -> Self {
        let (offset, message) = (item.span().start, message.into());
        Self { offset, message }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message().trim();
        let message = match message.rsplit_once(", expected ") {
            // The text that serde quotes may be a secret under the wrong key.
            Some((found, expected)) if found.starts_with("invalid type: string") => {
                format!(
                    "found text in quotes, expected {}",
                    in_plain_words(expected)
                )
            }
            // The figure is the toml crate's, whose own message does not give it.
            _ if message.contains("recurs") => "nesting is limited to 80 levels".into(),
            _ => message.replace('\n', "; "),
        };
        let offset = error.span().map_or(0, |span| span.start);
        Self { offset, message }
    }
}

/// serde names the Rust type that it expected.
fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u16" | "u32" | "u64" | "usize" | "i32" | "i64" => "a whole number without quotes",
        "a boolean" => "true or false without quotes",
        "a sequence" => "a list in [brackets]",
        _ if expected.starts_with("struct ") => "a [section]",
        _ => expected,
    }
}

/// What pasting from a page or a document has left in a line, which the parser's words would miss.
fn pasted_cause(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("this is a Markdown fence. Delete the line")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("this line has a no-break space or the like. Type a plain space")
    } else if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        Some("this line has curly quotes. Type straight ones")
    } else {
        None
    }
}

fn parse(text: &str) -> Result<Spanned<DeValue<'_>>, Mistake> {
    let table = DeTable::parse(text).map_err(|error| {
        let mut mistake = Mistake::from(error);
        let line = text.lines().nth(line_number(text, mistake.offset) - 1);
        if let Some(cause) = line.and_then(pasted_cause) {
            mistake.message = format!("{}; {cause}", mistake.message);
        }
        mistake
    })?;
    Ok(Spanned::new(
        table.span(),
        DeValue::Table(table.into_inner()),
    ))
}

fn line_number(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
}

fn merge(
    file: &Path,
    text: &str,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Config> {
    let variables = environment::variables(environment)?;
    let first_variable = text.len() + 1;
    let explain = |Mistake { offset, message }| {
        let place = match offset.checked_sub(first_variable) {
            Some(index) => format!("the variable {}", variables[index].name),
            None => format!("{}: line {}", file.display(), line_number(text, offset)),
        };
        Error::config(message).context(place)
    };
    let mut document = parse(text).map_err(explain)?;
    fold_keys(document.get_mut()).map_err(explain)?;
    for (offset, variable) in (first_variable..).zip(&variables) {
        variable.apply(document.get_mut(), offset..offset)?;
    }
    check_values("", &document).map_err(explain)?;
    Config::deserialize(ValueDeserializer::from(document)).map_err(|e| explain(e.into()))
}

/// Puts keys in lower case.
fn fold_keys(value: &mut DeValue) -> Result<(), Mistake> {
    match value {
        DeValue::Array(items) => items.iter_mut().try_for_each(|i| fold_keys(i.get_mut())),
        DeValue::Table(table) => {
            for (key, mut value) in std::mem::take(table) {
                let folded = key.get_ref().to_lowercase();
                if folded != COLUMN_MAP {
                    fold_keys(value.get_mut())?;
                }
                let folded = Spanned::new(key.span(), folded.into());
                if table.insert(folded, value).is_some() {
                    return Err(Mistake::at(&key, "this key is given twice"));
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Refuses a list that is too long, and a secret under a key whose value messages repeat.
fn check_values(key: &str, value: &Spanned<DeValue>) -> Result<(), Mistake> {
    match value.get_ref() {
        _ if may_hold_secret(key) => Ok(()),
        DeValue::String(text) if holds_secret(text) => Err(Mistake::at(
            value,
            format!(
                "{key} seems to hold a password or a key, as a connection string does. Give each \
                 part under a key of its own, and a file by its path"
            ),
        )),
        DeValue::Array(items) => match items.get(LIST_ITEMS_MAX) {
            Some(extra) => Err(Mistake::at(
                extra,
                format!("{key} has more than {LIST_ITEMS_MAX} items, the limit for a list"),
            )),
            None => items.iter().try_for_each(|item| check_values(key, item)),
        },
        DeValue::Table(table) => table
            .iter()
            .try_for_each(|(key, value)| check_values(key.get_ref(), value)),
        _ => Ok(()),
    }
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

#[cfg(test)]
mod tests {
    use rowtide_core::{Mode, Secret};
    use rowtide_sqlserver::{Login, Port};
    use secrecy::ExposeSecret;

    use super::*;

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variables = variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        merge(Path::new("rowtide.toml"), text, variables).and_then(complete)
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
        let is_given = |password: &Secret| password.current().expose_secret() == "007";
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
    fn a_pasted_or_quoted_mistake_is_named() {
        for (text, cause) in [
            ("name\u{a0}= 'hr'", "no-break space"),
            ("name = \u{201c}hr\u{201d}", "curly quotes"),
            ("```toml\nname = 'hr'", "Markdown"),
            ("source.port = '1433'", "whole number without quotes"),
            ("source.encrypt = 'true'", "true or false"),
            ("source = 'db'", "[section]"),
        ] {
            let error = read(text, &[]).unwrap_err().message;
            assert!(error.contains("line 1") && error.contains(cause), "{error}");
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
