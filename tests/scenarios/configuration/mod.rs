//! What the configuration selects, and how a mistake in it is reported.

mod columns;
mod startup;
mod tables;
