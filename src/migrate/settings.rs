//! Translates the options that become `name`, `[source]`, `[kafka]` and `[kafka.debezium]`.

use reqwest::Url;
use rowtide_core::{Error, Result};

use super::columns::Databases;
use super::options::{Options, Severity};
use super::render::Section;
use crate::config::holds_secret;

const AVRO_CONVERTER: &str = "io.confluent.connect.avro.AvroConverter";

/// What the command line gives in place of the connector's options.
pub struct Overrides {
    pub brokers: Option<String>,
    pub schema_registry: Option<String>,
    pub database: Option<String>,
}

pub fn translate(
    options: &mut Options,
    overrides: &Overrides,
) -> Result<(Vec<Section>, Databases)> {
    let prefix = options.take("topic.prefix").ok_or_else(|| {
        Error::config("it has no topic.prefix. Only configs of Debezium 2.0 and later are read")
    })?;
    let names = options.take_literal("database.names", "source.database");
    let names: Vec<_> = names
        .iter()
        .flat_map(|n| n.split(','))
        .map(str::trim)
        .collect();
    let database = match (&overrides.database, &names[..]) {
        (None, [] | [_]) => names.first().copied(),
        (Some(chosen), []) => Some(chosen.as_str()),
        (chosen, _) => {
            let is_chosen = |name: &&str| chosen.iter().any(|c| c.eq_ignore_ascii_case(name));
            Some(names.iter().copied().find(is_chosen).ok_or_else(|| {
                Error::config(format!(
                    "a rowtide connector reads one database. Choose among {} with --database",
                    names.join(", ")
                ))
            })?)
        }
    };

    // Each database needs a connector with its own name, or they would take over from each other.
    let (mut top, mut debezium) = (Section::new(""), Section::new("[kafka.debezium]"));
    match database.filter(|_| names.len() > 1) {
        Some(database) => {
            let database = database.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            top.set("name", Some(format!("{prefix}-{database}")));
            debezium.set("topic_prefix", Some(prefix));
        }
        None => top.set("name", Some(prefix)),
    }
    encodings(options, &mut debezium);
    let source = source(options, database);
    let databases = Databases {
        chosen: database.map(String::from),
        all: names.iter().map(|name| name.to_lowercase()).collect(),
    };
    let sections = vec![top, source, kafka(options, overrides), debezium];
    Ok((sections, databases))
}

/// Debezium puts the host and the instance into a JDBC URL, so they can hold a password as well.
fn host_part(options: &mut Options, key: &str) -> Option<String> {
    let value = options.take_literal(key, "source.host")?;
    if holds_secret(&value) {
        options.note(Severity::ToDo, key, "holds a secret. Set source.host");
        return None;
    }
    Some(value)
}

fn source(options: &mut Options, database: Option<&str>) -> Section {
    let mut source = Section::new("[source]");
    let host = host_part(options, "database.hostname");
    let host = match (host, host_part(options, "database.instance")) {
        (Some(host), Some(instance)) => Some(format!("{host}\\{instance}")),
        (host, _) => host,
    };
    source.set("host", host);
    source.set("port", number(options, "database.port", "source.port"));
    source.set("database", database);
    source.set("user", options.take_literal("database.user", "source.user"));
    if options.take("database.password").is_some() {
        let advice = "set ROWTIDE_SOURCE__PASSWORD, or source.password_file";
        options.note(Severity::ToDo, "database.password", advice);
    }

    // Debezium passes a property to the JDBC driver if it has either of these prefixes.
    let mut property = |name: &str, setting: &str| {
        let values =
            ["driver", "database"].map(|p| options.take_literal(&format!("{p}.{name}"), setting));
        values.into_iter().flatten().next()
    };
    let is = |value: &Option<String>, word: &str| {
        value.iter().any(|value| value.eq_ignore_ascii_case(word))
    };
    let encrypt = property("encrypt", "source.encrypt");
    source.set("encrypt", is(&encrypt, "false").then_some(false));
    source.set("strict_tls", is(&encrypt, "strict").then_some(true));
    let trust = property("trustServerCertificate", "source.trust_server_certificate");
    let name = property("hostNameInCertificate", "source.certificate_name");
    if !is(&encrypt, "false") {
        let trusts = is(&trust, "true") && !is(&encrypt, "strict");
        source.set("trust_server_certificate", trusts.then_some(true));
        source.set("certificate_name", name.filter(|_| !trusts));
    }
    let intent = property("applicationIntent", "source.read_only_intent");
    source.set("read_only_intent", is(&intent, "ReadOnly").then_some(true));

    let poll_ms = number(options, "poll.interval.ms", "source.poll_interval");
    source.set("poll_interval", poll_ms.map(|ms| format!("{ms}ms")));
    source
}

fn kafka(options: &mut Options, overrides: &Overrides) -> Section {
    let mut kafka = Section::new("[kafka]");
    let history = "schema.history.internal.kafka.bootstrap.servers";
    let brokers = options.take_literal(history, "kafka.brokers");
    let brokers = overrides.brokers.clone().or(brokers);
    if brokers.is_none() {
        let advice = "it is the worker's. Set kafka.brokers";
        options.note(Severity::ToDo, "bootstrap.servers", advice);
    }
    kafka.set("brokers", brokers);

    let mut urls = Vec::new();
    for converter in ["value.converter", "key.converter"] {
        match options.take(converter) {
            Some(class) if class == AVRO_CONVERTER => {}
            Some(_) => options.note(
                Severity::ChangesEvents,
                converter,
                "rowtide writes Confluent's Avro",
            ),
            None => {
                let advice = "it is the worker's. Make sure that it is Confluent's AvroConverter";
                options.note(Severity::ToDo, converter, advice);
            }
        }
        let key = format!("{converter}.schema.registry.url");
        let url = options.take_literal(&key, "kafka.schema_registry");
        urls.extend(url.and_then(|url| without_login(options, &key, &url)));
    }
    let registry = overrides.schema_registry.as_ref().or(urls.first());
    if registry.is_none() {
        let advice = "none was found. Set kafka.schema_registry";
        options.note(Severity::ToDo, "schema.registry.url", advice);
    }
    kafka.set("schema_registry", registry.cloned());
    kafka.set("format", Some("debezium"));
    for (option, setting) in [
        ("partitions", "partitions"),
        ("replication.factor", "replication_factor"),
    ] {
        let key = format!("topic.creation.default.{option}");
        kafka.set(setting, number(options, &key, &format!("kafka.{setting}")));
    }
    kafka
}

/// Returns the first URL of a list, without any user and password.
fn without_login(options: &mut Options, key: &str, urls: &str) -> Option<String> {
    let mut url = Url::parse(urls.split(',').next()?)
        .ok()
        .filter(Url::has_host)?;
    if !url.username().is_empty() || url.password().is_some() {
        options.note(Severity::ToDo, key, "put its login in [kafka.registry]");
        url.set_password(None).and(url.set_username("")).ok()?;
    }
    Some(url.as_str().trim_end_matches('/').into())
}

fn encodings(options: &mut Options, debezium: &mut Section) {
    let tombstones = options.choice("tombstones.on.delete", &["true", "false"]);
    debezium.set("tombstones_on_delete", tombstones.map(|on| on == "true"));
    let names = &["none", "avro", "avro_unicode"][..];
    for (key, known) in [
        (
            "decimal_handling_mode",
            &["precise", "double", "string"][..],
        ),
        ("time_precision_mode", &["adaptive", "connect"]),
        ("schema_name_adjustment_mode", names),
        ("field_name_adjustment_mode", names),
    ] {
        debezium.set(key, options.choice(&key.replace('_', "."), known));
    }
}

/// Returns a positive number only. Debezium's -1 leaves the choice to the broker, as no value does.
fn number(options: &mut Options, key: &str, setting: &str) -> Option<i64> {
    let number = options.take_literal(key, setting)?.parse().ok();
    if number.is_none() {
        options.note(Severity::ToDo, key, &format!("is no number. Set {setting}"));
    }
    number.filter(|number| *number > 0)
}
