//! Formats durations and untrusted text for logs and for the output of commands.

use std::fmt::Display;
use std::time::Duration;

/// Formats a duration in its two largest units, as in `2d 23h`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let largest = parts
        .iter()
        .skip_while(|(count, unit)| *count == 0 && *unit != 's');
    let shown = largest
        .take(2)
        .enumerate()
        .filter(|(i, (count, _))| *i == 0 || *count > 0);
    let shown: Vec<_> = shown
        .map(|(_, (count, unit))| format!("{count}{unit}"))
        .collect();
    shown.join(" ")
}

/// Escapes line breaks and other control characters, so that the text prints as one line.
///
/// A line of JSON keeps its meaning: the characters that JSON allows unescaped are escaped here as
/// `\uXXXX`, which is also JSON's notation.
pub fn one_line(text: impl Display) -> String {
    let text = text.to_string();
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            ..' ' => line.extend(c.escape_default()),
            // These are the other controls, the line separators, and the bidirectional marks.
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => line.push(c),
        }
    }
    line
}
