//! One connection, from its login to its last request.

mod administration;
mod bulk;
mod costs;
mod data;
mod dynamic;
mod errors;
mod flow;
mod login;
mod messages;
mod prepared;
mod procedures;
mod requests;
mod results;
mod select_into;
mod settings;
mod state;
mod strikes;
mod waits;

pub use requests::serve;
