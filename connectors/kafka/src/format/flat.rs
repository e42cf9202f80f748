//! The flat format: the row's columns, followed by three fields about the change.

use rowtide_core::Op;

pub const STATUS: &str = "__status";
/// The fields after the columns: the [`status`], the event's position, and when it was published.
pub const FIELDS: [&str; 3] = [STATUS, "__position", "__ts_ms"];

pub fn status(op: Op) -> i32 {
    match op {
        Op::Load | Op::Insert => 0,
        Op::Update => 1,
        Op::Delete => 2,
    }
}
