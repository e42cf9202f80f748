//! Secrets in files, which may be replaced while rowtide runs.
//!
//! Invariant: a file that has been read once never fails a login by being empty or gone. Its last
//! secret serves, so a rewrite in place does no harm.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rowtide_core::{Error, Result, Secret};
use secrecy::{ExposeSecret, SecretString};
use tracing::warn;

use crate::input::Input;

/// Shared by all who log in with one file, since a pipe gives its secret only once.
static LAST_READ: Mutex<BTreeMap<PathBuf, LastRead>> = Mutex::new(BTreeMap::new());

struct LastRead {
    secret: SecretString,
    has_warned: bool,
}

/// The secret that the file holds whenever it is asked for. `key` is for messages.
pub fn follow(key: &str, path: &Path) -> Result<Secret> {
    let (key, path) = (format!("{key}_file"), path.to_owned());
    let first = latest(&key, &path)?;
    Ok(Secret::from_fn(move || {
        latest(&key, &path).unwrap_or_else(|_| first.clone())
    }))
}

/// It can fail only the first time.
fn latest(key: &str, path: &Path) -> Result<SecretString> {
    let mut files = LAST_READ.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(last) = files.get_mut(path) else {
        let secret = read(path).map_err(|error| error.context(key))?;
        let last = LastRead {
            secret: secret.clone(),
            has_warned: false,
        };
        files.insert(path.to_owned(), last);
        return Ok(secret);
    };
    // Opening a pipe again would wait for another writer.
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Ok(last.secret.clone());
    }
    let is_lost = |new: &SecretString| is_empty(new) && !is_empty(&last.secret);
    let outcome = read(path).and_then(|secret| match is_lost(&secret) {
        true => Err(Error::config("the file is empty")),
        false => Ok(secret),
    });
    let had_warned = std::mem::replace(&mut last.has_warned, outcome.is_err());
    match outcome {
        Ok(secret) => last.secret = secret,
        Err(_) if had_warned => {}
        Err(error) => warn!("{key}: {error}. The secret that it last held stays in use"),
    }
    Ok(last.secret.clone())
}

fn read(path: &Path) -> Result<SecretString> {
    let text = Input::SECRET.read(path)?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

fn is_empty(secret: &SecretString) -> bool {
    secret.expose_secret().is_empty()
}
