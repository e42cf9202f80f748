//! A table's whole life: its load, each mode, gaps, schema changes and the control of its state.

/// Makes a test of `scenario(mode)` for each mode named, or for all six.
macro_rules! in_modes {
    ($scenario:ident) => {
        in_modes!($scenario: net, net_with_mask, net_with_merge, all, all_with_old, change_tracking);
    };
    ($scenario:ident: $($mode:ident),+) => {
        mod $scenario {
            $(#[test]
            fn $mode() {
                super::$scenario(&stringify!($mode).replace('_', "-"));
            })+
        }
    };
}

mod gaps;
mod import;
mod keys;
mod large;
mod load;
mod modes;
mod recovery;
mod resync;
mod schema;
mod shaping;
mod state;
mod stores;
pub mod support;
mod tracking;
