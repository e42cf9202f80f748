//! Which process may run a connector's tables.

mod claim;
mod group;

pub use claim::Claim;
pub use group::Membership;
