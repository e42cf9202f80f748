//! Finds the gaps that the server's positions do not show.
//!
//! Invariant: each check runs before the step that would carry the position past its gap, and a gap
//! that it finds is saved in the checkpoint. Maintenance that loses no change is never a gap.

pub mod restore;
pub mod switch;
pub mod truncation;

#[derive(Default)]
pub struct GapChecks {
    pub restore: restore::RestoreCheck,
    pub switch: switch::SwitchCheck,
    pub truncation: truncation::TruncationCheck,
}
