//! Secrets and certificates, as the sections that log in read them.

use std::path::PathBuf;

use rowtide_core::{Error, Result, Secret};
use secrecy::{ExposeSecret, SecretString};

use super::fields::{missing, secret_or_file};
use crate::input::Input;

/// The secret in `key` or `key_file`. An empty one is usually a variable that was never filled.
pub fn required_secret(
    key: &str,
    value: &Option<SecretString>,
    file: &Option<PathBuf>,
) -> Result<Secret> {
    secret_or_file(key, value.as_ref(), file.as_deref())?
        .filter(|secret| !secret.current().expose_secret().is_empty())
        .ok_or_else(|| missing(key))
}

pub fn certificates(key: &str, file: &Option<PathBuf>) -> Result<Option<String>> {
    pem(Input::CERTIFICATES, key, file, "CERTIFICATE")
}

pub fn private_key(key: &str, file: &Option<PathBuf>) -> Result<Option<SecretString>> {
    Ok(pem(Input::PRIVATE_KEY, key, file, "PRIVATE KEY")?.map(SecretString::from))
}

fn pem(input: Input, key: &str, file: &Option<PathBuf>, label: &str) -> Result<Option<String>> {
    let Some(path) = file else { return Ok(None) };
    let text = input
        .read(path)
        .map_err(|e| e.context(format_args!("{key} must be a PEM file")))?;
    match text.contains(&format!("{label}-----")) {
        true => Ok(Some(text)),
        false => Err(Error::config(format!(
            "{key}: {} holds no {} in PEM form",
            path.display(),
            label.to_lowercase()
        ))),
    }
}

/// Refuses two settings that contradict each other.
pub fn not_both(one: (&str, bool), other: (&str, bool)) -> Result<()> {
    match (one, other) {
        ((one, true), (other, true)) => Err(Error::config(format!(
            "{one} cannot be combined with {other}"
        ))),
        _ => Ok(()),
    }
}
