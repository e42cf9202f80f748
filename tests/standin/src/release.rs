//! The releases of SQL Server that the stand-in can play.

/// For [`Standin::set_release`](crate::Standin::set_release).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// It lacks `CURRENT_TIMEZONE_ID`, and knows UNMASK only for a whole database.
    Sql2019,
    #[default]
    Sql2025,
}

impl Release {
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Sql2019 => "15.0.2000.5",
            Self::Sql2025 => "17.0.1000.7",
        }
    }

    pub(crate) fn major_version(self) -> &'static str {
        &self.version()[..2]
    }

    /// What `@@VERSION` gives.
    pub(crate) fn description(self) -> String {
        let year = if self == Self::Sql2019 { 2019 } else { 2025 };
        format!(
            "Microsoft SQL Server {year} (RTM) - {} (X64), as rowtide's stand-in plays it",
            self.version()
        )
    }
}
