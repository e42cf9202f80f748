//! Writes a batch's changes to a table that has been prepared for them.

mod history;
mod merge;
mod reduce;
pub mod spelling;
pub mod values;
mod versions;

use rowtide_core::warehouse::{Apply, Change, WriteMode};
use rowtide_core::{Op, Result, Value};

pub use self::merge::Written;
pub use self::reduce::reduce;
use crate::server::Session;
use crate::target::Target;

/// The changes must have been reduced, and their values fitted. With `checks_spelling`, a new key
/// is refused if the table seems to have it in another spelling.
pub async fn write(
    session: &mut dyn Session,
    target: &Target<'_>,
    changes: &[Change],
    mode: WriteMode,
    checks_spelling: bool,
) -> Result<Written> {
    match target.table.apply {
        _ if changes.is_empty() => Ok(Written::default()),
        Apply::Staging => append_events(session, target, changes).await,
        Apply::History => history::write(session, target, changes, mode, checks_spelling).await,
        _ => merge::write(session, target, changes, mode, checks_spelling).await,
    }
}

async fn append_events(
    session: &mut dyn Session,
    target: &Target<'_>,
    changes: &[Change],
) -> Result<Written> {
    let with_status = |change: &Change| {
        let status = match change.op {
            Op::Load | Op::Insert => 0,
            Op::Update => 1,
            Op::Delete => 2,
        };
        let position = change.position.clone().map_or(Value::Null, Value::Text);
        [&change.values[..], &[Value::Int(status), position]].concat()
    };
    let rows = Vec::from_iter(changes.iter().map(with_status));
    Ok(Written {
        rows: merge::insert(session, target, &rows, &[]).await?.0,
        key: None,
    })
}
