//! What a server's version and engine edition say about its features.

use rowtide_core::{Feed, Result};

use crate::decode::Cells;

/// Selects what [`Release::from_row`] reads.
pub const RELEASE_COLUMNS: &str = "\
CAST(SERVERPROPERTY('EngineEdition') AS int), \
CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128))";

const ENGINE_EXPRESS: i32 = 4;
/// Editions from here up are hosted, and their version numbers say nothing of their features.
const ENGINE_HOSTED: i32 = 5;
/// Azure SQL Database, and SQL database in Microsoft Fabric.
const ENGINES_WITHOUT_SERVER: [i32; 2] = [5, 12];
const VERSION_OF_2016_SP1: [u32; 3] = [13, 0, 4001];
/// It added `__$command_id` to the change tables (KB3030352).
const VERSION_OF_2016_SP1_CU2: [u32; 3] = [13, 0, 4422];

#[derive(Clone, Debug, Default)]
pub struct Release {
    engine: i32,
    pub version: String,
}

impl Release {
    pub(crate) fn from_row(row: &mut Cells) -> Result<Self> {
        let (engine, version) = (row.get()?, row.get()?);
        Ok(Self { engine, version })
    }

    pub fn is_express(&self) -> bool {
        self.engine == ENGINE_EXPRESS
    }

    /// Whether the service offers a database alone, without a server's views and settings.
    pub fn hides_server(&self) -> bool {
        ENGINES_WITHOUT_SERVER.contains(&self.engine)
    }

    /// If the server is too old for one of these feeds, returns a message with the fix.
    pub fn refusal(&self, feeds: &[Feed]) -> Option<String> {
        let version = &self.version;
        if feeds.contains(&Feed::Cdc) && self.precedes(VERSION_OF_2016_SP1_CU2) {
            return Some(format!(
                "this is SQL Server {version}, whose CDC does not record the order of changes. \
                 Upgrade to 2016 SP1 CU2 (13.0.4422) or later"
            ));
        }
        self.precedes(VERSION_OF_2016_SP1).then(|| {
            format!("this is SQL Server {version}. Upgrade to 2016 SP1 CU2 (13.0.4422) or later")
        })
    }

    fn precedes(&self, wanted: [u32; 3]) -> bool {
        let parts: Result<Vec<u32>, _> = self.version.split('.').map(str::parse).collect();
        self.engine < ENGINE_HOSTED && parts.is_ok_and(|parts| parts[..] < wanted[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cdc_needs_a_later_update_than_change_tracking_and_azure_needs_none() {
        for (engine, version, expected) in [
            (3, "12.0.6024.0", [true, true]),
            (3, "13.0.1601.5", [true, true]),
            (2, "13.0.4001.0", [true, false]),
            (3, "13.0.4411.0", [true, false]),
            (3, "13.0.4422.0", [false, false]),
            (3, "14.0.1000.169", [false, false]),
            (5, "12.0.2000.8", [false, false]),
            (8, "12.0.2000.8", [false, false]),
        ] {
            let version = version.into();
            let release = Release { engine, version };
            let refused = [Feed::Cdc, Feed::Tracking].map(|f| release.refusal(&[f]).is_some());
            assert_eq!(refused, expected, "{release:?}");
        }
    }
}
