//! The releases of SQL Server that the stand-in can play.

/// For [`Standin::set_release`](crate::Standin::set_release).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// As 2019, and the change tables that it makes have no `__$command_id`.
    Sql2016Sp1,
    /// It lacks `CURRENT_TIMEZONE_ID`, and knows UNMASK only for a whole database.
    Sql2019,
    #[default]
    Sql2025,
    /// Azure SQL Database after it has been scaled. A session cannot leave its database, and sees
    /// nothing of the server.
    AzureSqlDatabase,
}

/// After scaling, Azure's `DB_ID()` is not the `database_id` of `sys.databases`.
const AZURE_ID_SHIFT: i32 = 7;

impl Release {
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Sql2016Sp1 => "13.0.4001.0",
            Self::Sql2019 => "15.0.2000.5",
            Self::Sql2025 => "17.0.1000.7",
            Self::AzureSqlDatabase => "12.0.2000.8",
        }
    }

    pub(crate) fn major_version(self) -> &'static str {
        &self.version()[..2]
    }

    pub(crate) fn level(self) -> &'static str {
        match self {
            Self::Sql2016Sp1 => "SP1",
            _ => "RTM",
        }
    }

    /// The edition's name, and the engine edition.
    pub(crate) fn edition(self) -> (&'static str, i64) {
        match self {
            Self::AzureSqlDatabase => ("SQL Azure", 5),
            _ => ("Developer Edition (64-bit)", 3),
        }
    }

    pub(crate) fn is_azure(self) -> bool {
        self == Self::AzureSqlDatabase
    }

    pub(crate) fn precedes_2022(self) -> bool {
        matches!(self, Self::Sql2016Sp1 | Self::Sql2019)
    }

    /// What `DB_ID` gives for the database that has this id in `sys.databases`.
    pub(crate) fn db_id(self, database_id: i32) -> i32 {
        database_id + if self.is_azure() { AZURE_ID_SHIFT } else { 0 }
    }

    /// What `@@VERSION` gives.
    pub(crate) fn description(self) -> String {
        let product = match self {
            Self::Sql2016Sp1 => "Server 2016",
            Self::Sql2019 => "Server 2019",
            Self::Sql2025 => "Server 2025",
            Self::AzureSqlDatabase => "Azure",
        };
        format!(
            "Microsoft SQL {product} ({}) - {} (X64), as rowtide's stand-in plays it",
            self.level(),
            self.version()
        )
    }
}
