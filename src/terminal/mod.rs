//! Output for people to read: progress bars, and the text forms of values.

mod progress;
mod text;

pub use crate::log::start as start_logs;
pub use progress::{BARS, Progress};
pub use text::{brief, one_line};
