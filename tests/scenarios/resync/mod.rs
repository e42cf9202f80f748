//! `rowtide resync`, which loads a table into its topic again.

mod deletes;
mod refusals;
