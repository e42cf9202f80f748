//! Output for people to read: progress bars, and the text forms of values.

mod progress;
mod text;

pub use progress::{BARS, ProgressMeter};
pub use text::{format_duration, one_line};
