//! Memory and statements stay bounded on long backlogs, large tables and many tables.

mod backlog;
mod large;
mod statements;
