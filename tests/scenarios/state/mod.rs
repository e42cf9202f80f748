//! The saved checkpoints: the commands that show and change them, and the stores that keep them.

mod commands;
mod requests;
mod stores;
