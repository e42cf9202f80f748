//! What a field's bytes mean, and whether a reader with another type would still get its values.

use std::fmt;

use serde_json::Value as Json;

/// A field's type, apart from whether it may be null.
#[derive(Debug, PartialEq)]
pub enum FieldType {
    /// A primitive, or the name of a record.
    Plain(String),
    Decimal {
        precision: u64,
        scale: u64,
    },
    /// `name` is Kafka Connect's where the type has one, since Debezium's times have no other.
    Logical {
        base: String,
        name: String,
    },
}

impl FieldType {
    /// `avro` is the `type` of a field in a schema.
    pub fn of(avro: &Json) -> Self {
        let mut branches = avro.as_array().into_iter().flatten();
        let avro = branches.find(|branch| *branch != "null").unwrap_or(avro);
        let first_text =
            |places: &[&Json]| places.iter().find_map(|at| at.as_str().map(String::from));
        let base = first_text(&[&avro["name"], &avro["type"], avro]).unwrap_or_default();
        match first_text(&[&avro["connect.name"], &avro["logicalType"]]) {
            _ if avro["logicalType"] == "decimal" => Self::Decimal {
                precision: avro["precision"].as_u64().unwrap_or(0),
                scale: avro["scale"].as_u64().unwrap_or(0),
            },
            Some(name) => Self::Logical { base, name },
            // A registry may spell a record's name with its namespace.
            None => Self::Plain(base.rsplit('.').next().unwrap_or_default().to_owned()),
        }
    }

    /// Whether a reader with this type gets the values that were written with the type `old`.
    pub fn can_read(&self, old: &Self) -> bool {
        match (old, self) {
            _ if old == self => true,
            (
                Self::Decimal { precision, scale },
                Self::Decimal {
                    precision: new_precision,
                    scale: new_scale,
                },
            ) => scale == new_scale && precision <= new_precision,
            // Text, such as a UUID's, means the same without its logical type.
            (Self::Logical { base, .. }, Self::Plain(new)) => base == "string" && new == "string",
            // These are the promotions of Avro's specification.
            (Self::Plain(old), Self::Plain(new)) => matches!(
                (old.as_str(), new.as_str()),
                ("int", "long")
                    | ("int" | "long", "float")
                    | ("int" | "long" | "float", "double")
                    | ("string", "bytes")
                    | ("bytes", "string")
            ),
            _ => false,
        }
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(name) | Self::Logical { name, .. } => f.write_str(name),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_reads_only_values_that_keep_their_meaning() {
        let decimal = |precision, scale| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
        let logical = |base, name| json!({"type": base, "logicalType": name});
        let connect = |name| json!({"type": "long", "connect.name": name});
        let (date, uuid) = (logical("int", "date"), logical("string", "uuid"));
        let micros = logical("long", "local-timestamp-micros");
        let spatial = json!({"type": "record", "name": "Spatial", "fields": []});
        let short = json!({"type": "int", "connect.type": "int16", "connect.default": 1});
        let cases = [
            (decimal(10, 2), decimal(12, 2), true),
            (decimal(12, 2), decimal(10, 2), false),
            (decimal(10, 2), decimal(12, 4), false),
            (decimal(10, 2), json!("bytes"), false),
            (date.clone(), micros.clone(), false),
            (json!("int"), date.clone(), false),
            (date.clone(), json!("int"), false),
            (json!(["null", date]), json!([date, "null"]), true),
            (micros, logical("long", "timestamp-millis"), false),
            (connect("Timestamp"), connect("MicroTimestamp"), false),
            (uuid.clone(), json!("string"), true),
            (json!("string"), uuid, false),
            (short, json!("long"), true),
            (json!("long"), json!("int"), false),
            (spatial, json!("rowtide.dbo.t.Spatial"), true),
        ];
        for (old, new, expected) in cases {
            let can_read = FieldType::of(&new).can_read(&FieldType::of(&old));
            assert_eq!(can_read, expected, "{old} to {new}");
        }
    }
}
