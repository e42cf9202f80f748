//! The ways in which a table's changes can be read.

use serde::{Deserialize, Serialize};

/// A table's `mode` in the config.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Mode {
    #[default]
    Net,
    NetWithMask,
    NetWithMerge,
    All,
    AllWithOld,
    ChangeTracking,
}

impl Mode {
    pub fn feed(self) -> Feed {
        match self {
            Self::ChangeTracking => Feed::Tracking,
            _ => Feed::Cdc,
        }
    }

    pub fn is_net(self) -> bool {
        matches!(self, Self::Net | Self::NetWithMask | Self::NetWithMerge)
    }

    pub fn is_all(self) -> bool {
        matches!(self, Self::All | Self::AllWithOld)
    }

    pub fn has_mask(self) -> bool {
        self.is_all() || self == Self::NetWithMask
    }
}

/// The SQL Server feature that a mode reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Feed {
    #[strum(to_string = "CDC")]
    Cdc,
    #[strum(to_string = "Change Tracking")]
    Tracking,
}
