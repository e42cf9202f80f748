//! Writes a command's result to standard output.

use std::fmt::Display;
use std::io::{self, Write};

use rowtide_core::{Error, Result};

use crate::terminal::one_line;

/// Prints a line with its control characters escaped. Returns `false` if the reader has closed the
/// pipe, as `head` does.
pub fn print(line: impl Display) -> Result<bool> {
    print_verbatim(one_line(line))
}

/// Like [`print`], but for text of several lines. The caller must have escaped any text from users.
pub fn print_verbatim(text: impl Display) -> Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(cannot_print(&error)),
    }
}

pub fn cannot_print(error: &io::Error) -> Error {
    Error::permanent(format!("cannot print the result: {error}"))
}
