//! A table's checkpoint: every way in which it can change, and how it reaches the state store.

mod checkpointer;
pub mod column_changes;
mod lag;
mod progress;
pub mod queue;
pub mod requests;
pub mod transitions;

pub use checkpointer::Checkpointer;
pub use queue::Queue;
pub use requests::Inbox;
