//! The options that have no counterpart, and how much each matters.

use super::options::{Options, Weight};

/// Options that change the events, each with the values under which it does not.
const NEUTRAL_VALUES: [(&str, &[&str]); 10] = [
    ("binary.handling.mode", &["bytes"]),
    ("include.schema.comments", &["false"]),
    ("key.converter.connect.meta.data", &["true"]),
    ("provide.transaction.metadata", &["false"]),
    ("topic.delimiter", &["."]),
    (
        "topic.naming.strategy",
        &["io.debezium.schema.schematopicnamingstrategy"],
    ),
    (
        "unavailable.value.placeholder",
        &["__debezium_unavailable_value"],
    ),
    ("value.converter.connect.meta.data", &["true"]),
    ("key.converter.use.latest.version", &["false"]),
    ("value.converter.use.latest.version", &["false"]),
];

/// Options that hold events back, each with the values under which it does not.
const OPEN_FILTERS: [(&str, &[&str]); 3] = [
    ("skip.messages.without.change", &["false"]),
    ("skipped.operations", &["t", "none"]),
    ("snapshot.query.mode", &["select_all"]),
];

/// An unknown option with one of these in its key is taken to hide something.
const FILTER_WORDS: [&str; 6] = [
    "blacklist",
    "column.",
    "exclude",
    "filter",
    "include.list",
    "whitelist",
];

const NO_COUNTERPART: &str = "rowtide has no such option";
const KAFKA_LOGIN: &str = "see [kafka] and [kafka.sasl] for TLS, logins and other properties";

/// By the start of their keys. The first that fits decides.
const GROUPS: [(Weight, &str, &[&str]); 11] = [
    (
        Weight::Revealing,
        "rowtide has no transforms. A table's `topic` can rename its topic, but each table needs \
         one of its own",
        &["transforms", "predicates"],
    ),
    (
        Weight::Revealing,
        "name only the wanted tables in [[tables]]",
        &[
            "database.exclude.list",
            "database.include.list",
            "schema.exclude.list",
            "schema.include.list",
            "table.exclude.list",
        ],
    ),
    (
        Weight::Revealing,
        "rowtide loads whole tables. Set initial_load = false where that is too much",
        &[
            "snapshot.include.collection.list",
            "snapshot.select.statement.overrides",
        ],
    ),
    (
        Weight::Revealing,
        "it can mask or encrypt values, and rowtide runs no plug-ins. See exclude_columns, \
         replace_columns and hash_columns",
        &[
            "converters",
            "key.converter.rule.",
            "post.processors",
            "producer.override.interceptor.classes",
            "value.converter.rule.",
        ],
    ),
    (
        Weight::Lost,
        NO_COUNTERPART,
        &[
            "column.propagate.source.type",
            "datatype.propagate.source.type",
            "key.converter.key.subject.name.strategy",
            "producer.override.partitioner.class",
            "sourceinfo.struct.maker",
            "value.converter.value.subject.name.strategy",
        ],
    ),
    (
        Weight::ToDo,
        "rowtide sends no heartbeats, and quiet tables advance without them",
        &["heartbeat.", "topic.heartbeat."],
    ),
    (
        Weight::ToDo,
        "`rowtide resync` and `rowtide status` take the place of signals and notifications",
        &["signal.", "notification."],
    ),
    (
        Weight::ToDo,
        KAFKA_LOGIN,
        &["producer.override.", "schema.history.internal.producer."],
    ),
    (
        Weight::ToDo,
        "see [kafka.registry] for the registry's login and CA",
        &["key.converter.", "value.converter."],
    ),
    (
        Weight::ToDo,
        "see [source] for TLS and logins",
        &["database.", "driver."],
    ),
    (
        Weight::Needless,
        "",
        &[
            "data.query.mode",
            "errors.",
            "exactly.once.support",
            "incremental.snapshot.",
            "max.",
            "name",
            "offset.",
            "offsets.",
            "query.fetch.size",
            "retriable.",
            "schema.history.",
            "snapshot.",
            "streaming.",
            "table.ignore.builtin",
            "tasks.max",
            "transaction.boundary",
        ],
    ),
];

pub fn classify(options: &mut Options) {
    for (key, neutral) in NEUTRAL_VALUES {
        options.choice(key, neutral);
    }
    for (key, open) in OPEN_FILTERS {
        options.choice_or(Weight::Revealing, key, open);
    }
    const SCHEMA_CHANGES: &str = "include.schema.changes";
    let schema_changes = options.take(SCHEMA_CHANGES);
    if schema_changes.is_none_or(|on| !on.eq_ignore_ascii_case("false")) {
        let advice = "rowtide writes no schema change topic. Make sure that nothing needs it";
        options.note(Weight::ToDo, SCHEMA_CHANGES, advice);
    }
    for (weight, advice, prefixes) in GROUPS {
        for prefix in prefixes {
            for (key, _) in options.take_all(prefix) {
                options.note(weight, &key, advice);
            }
        }
    }
    for (key, _) in options.take_all("") {
        let weight = match FILTER_WORDS.iter().any(|word| key.contains(word)) {
            true => Weight::Revealing,
            false => Weight::ToDo,
        };
        options.note(weight, &key, NO_COUNTERPART);
    }
}
