//! What rowtide costs its source, and how it gets on with real servers.

mod locks;
mod polling;
mod reads;
mod restart;
mod servers;
mod unread;
