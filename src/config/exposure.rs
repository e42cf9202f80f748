//! Settings that let someone on the network read a login.

use super::Config;

impl Config {
    /// Those of `run`.
    pub fn exposures(&self) -> Vec<String> {
        self.exposures_with(self.source.exposure())
    }

    pub fn loader_exposures(&self) -> Vec<String> {
        self.exposures_with(self.warehouse.exposure())
    }

    fn exposures_with(&self, database: Option<String>) -> Vec<String> {
        let kafka = self.kafka.exposures().into_iter().map(String::from);
        let warn = |cause| {
            format!("{cause}, so anyone on the network path could read the traffic and its login")
        };
        database.into_iter().chain(kafka).map(warn).collect()
    }
}
