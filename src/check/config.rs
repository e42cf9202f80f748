//! Checks the config, without connecting to any server.

use super::findings::{Findings, Level};
use crate::config::Config;
use crate::pipeline::selection::{self, Candidates};

/// A config with a warehouse and no `[[tables]]` is for `load` alone.
pub fn is_for_run(config: &Config) -> bool {
    !config.tables.is_empty() || !config.warehouse.is_given()
}

pub fn check_settings(config: &Config, findings: &mut Findings) {
    let no_tables = Candidates {
        catalog: &Default::default(),
        existing: &Default::default(),
        bindings: &Default::default(),
        started: &[],
    };
    let kafka = config.kafka.options(&config.name);
    let kafka = kafka.and_then(|options| rowtide_kafka::check_options(&options));
    if is_for_run(config) {
        findings.record("config", config.source.connect_options());
        let tables = config.required_tables();
        let selection = tables.and_then(|tables| selection::select(&tables, &no_tables));
        findings.record("config", selection);
    }
    findings.record("config", kafka);
}

/// Adds the warnings and, if no earlier check of the config failed, the finding that it is valid.
pub fn finish(config: &Config, findings: &mut Findings) {
    for warning in config.security_warnings() {
        findings.add(Level::Warning, "config", warning);
    }
    if !findings.has_error("config") {
        findings.add(Level::Ok, "config", format!("connector {}", config.name));
    }
}
