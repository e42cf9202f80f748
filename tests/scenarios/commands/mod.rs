//! The command line: help, `tail`, pipes, signals, and topics that already have records.

mod adoption;
mod help;
mod pipes;
mod shutdown;
mod tail;
