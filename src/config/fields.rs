//! Readers and checks that several sections share.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use rowtide_core::{Error, Result};
use secrecy::SecretString;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use strum::VariantNames;

use crate::input::Input;

/// One of an enum's names, in any letter case.
pub fn choice<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr + VariantNames,
{
    let text = String::deserialize(deserializer)?;
    text.trim()
        .replace('_', "-")
        .parse()
        .map_err(|_| D::Error::custom(format!("`{text}` is not one of {}", T::VARIANTS.join(", "))))
}

pub fn parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = Error>,
{
    String::deserialize(deserializer)?
        .parse()
        .map_err(D::Error::custom)
}

/// The usual message for a wrong type would show the value.
pub fn secret<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SecretString>, D::Error> {
    let text = String::deserialize(deserializer);
    text.map(|text| Some(text.into()))
        .map_err(|_| D::Error::custom("a secret must be in quotes"))
}

/// The secret given as `key`, or in the file that `key_file` names.
pub fn secret_or_file(
    key: &str,
    value: Option<&SecretString>,
    file: Option<&Path>,
) -> Result<Option<SecretString>> {
    match (value, file) {
        (Some(_), Some(_)) => Err(Error::config(format!("give {key} or {key}_file, not both"))),
        (value, None) => Ok(value.cloned()),
        (None, Some(path)) => {
            let text = Input::SECRET
                .read(path)
                .map_err(|e| e.context(format_args!("{key}_file")))?;
            Ok(Some(text.trim_end_matches(['\r', '\n']).into()))
        }
    }
}

pub fn required(key: &str, value: &str) -> Result<()> {
    match value.trim().is_empty() {
        true => Err(missing(key)),
        false => Ok(()),
    }
}

pub fn missing(key: &str) -> Error {
    let variable = key.replace('.', "__").to_uppercase();
    Error::config(format!(
        "{key} is not set. Put it in the file given with --config, or set ROWTIDE_{variable}"
    ))
}

pub fn within<T: PartialOrd + Debug>(key: &str, value: T, limits: RangeInclusive<T>) -> Result<()> {
    if limits.contains(&value) {
        return Ok(());
    }
    let (least, most) = limits.into_inner();
    Err(Error::config(format!(
        "{key} is {value:?}, and must be from {least:?} to {most:?}"
    )))
}
