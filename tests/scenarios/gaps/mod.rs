//! A gap is a run of changes that can no longer be read. It is always reported, and never skipped.

mod causes;
mod recovery;
mod retention;
mod unreported;
