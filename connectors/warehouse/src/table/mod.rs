//! Fits a target table and a topic's events to each other.
//!
//! Invariant: the loader adds columns, and renames or widens those that it made. It never drops or
//! narrows one, never retypes a user's own, and never writes one that the events lack.

mod alter;
mod bind;
mod own_columns;
mod plan;
mod refusals;
mod widen;

pub use alter::{Prepared, prepare, preview};
pub use bind::bind_existing;
pub use own_columns::POSITION;
pub use plan::Purpose;
pub use refusals::{check_obstacles, check_written_columns};
