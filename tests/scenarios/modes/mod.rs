//! What each mode of CDC publishes, and what Change Tracking does.

mod change_tracking;
mod every_mode;
mod net_changes;
mod spellings;
