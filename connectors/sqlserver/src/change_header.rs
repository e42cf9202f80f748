//! The columns that CDC puts before a change row's values, selected as one binary value.
//!
//! The driver spends as much on each of these five columns as on a column of the table.

use rowtide_core::{Error, Lsn, Result};

pub const COMMIT: &str = "c.[__$start_lsn]";
pub const OPERATION: &str = "c.[__$operation]";
pub const COMMAND: &str = "c.[__$command_id]";
pub const SEQUENCE: &str = "c.[__$seqval]";
pub const MASK: &str = "c.[__$update_mask]";
/// This stands for a NULL `__$command_id`, which sorts first.
pub const NO_COMMAND: i32 = i32::MIN;

pub struct Header<'a> {
    pub commit: Lsn,
    pub operation: i32,
    pub command: i32,
    pub change_lsn: Option<Lsn>,
    /// Empty if the row has none.
    pub mask: &'a [u8],
}

impl<'a> Header<'a> {
    /// Net changes have no command and no sequence number. The result is NULL if the commit is.
    pub fn select(is_net: bool) -> String {
        let order = match is_net {
            true => String::new(),
            false => {
                format!("COALESCE(CAST({COMMAND} AS binary(4)), {NO_COMMAND:#X}) + {SEQUENCE} + ")
            }
        };
        format!("{COMMIT} + CAST({OPERATION} AS binary(4)) + {order}COALESCE({MASK}, 0x)")
    }

    /// The server converts an `int` with its highest byte first. Any other order would give an
    /// unknown operation, which is an error.
    pub fn parse(mut bytes: &'a [u8], is_net: bool) -> Result<Self> {
        let (commit, operation) = (Lsn(take(&mut bytes)?), take(&mut bytes)?);
        let (command, change_lsn) = match is_net {
            true => (NO_COMMAND, None),
            false => (
                i32::from_be_bytes(take(&mut bytes)?),
                Some(Lsn(take(&mut bytes)?)),
            ),
        };
        Ok(Self {
            operation: i32::from_be_bytes(operation),
            mask: bytes,
            commit,
            command,
            change_lsn,
        })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let too_short = || Error::stale("SQL Server returned a change row without its position");
    let (first, rest) = bytes.split_first_chunk().ok_or_else(too_short)?;
    *bytes = rest;
    Ok(*first)
}
