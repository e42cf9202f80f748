//! The schemas and events of Debezium's SQL Server connector, as Confluent's converter writes them.
//!
//! Invariant: a value that Debezium carries correctly has the same bytes here. One that its type
//! cannot hold is an error, unless the operator chose to clamp it.

mod column;
mod defaults;
mod envelope;
mod names;
mod schema;

use std::collections::HashSet;
use std::sync::Arc;

use rowtide_core::{Error, Result, TableSchema};

pub use column::Form;
pub use envelope::Envelope;
pub use names::{legal_namespace, topic_name};
pub use schema::{columns_of, is_same_key};

use super::plan::{Field, Plan};
use crate::Format;

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $default:ident, $($other:ident),+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        pub enum $name {
            #[default]
            $default,
            $($other),+
        }
    )+};
}

choices! {
    /// What becomes of a value that its field cannot hold.
    OnUnfitValue { Stop, Clamp }
    DecimalMode { Precise, Double, String }
    TimeMode { Adaptive, Connect }
    /// How a name that Avro refuses is spelt.
    NameMode { None, Avro, AvroUnicode }
}

#[derive(Clone, Debug)]
pub struct DebeziumOptions {
    /// Begins the names of topics and schemas.
    pub topic_prefix: String,
    pub on_unfit_value: OnUnfitValue,
    pub tombstones: bool,
    pub decimals: DecimalMode,
    pub times: TimeMode,
    pub schema_names: NameMode,
    pub field_names: NameMode,
}

pub fn plan(table: Arc<TableSchema>, database: &str, options: &DebeziumOptions) -> Result<Plan> {
    let (mut fields, mut taken) = (Vec::new(), HashSet::new());
    for (i, column) in table.columns.iter().enumerate() {
        let name = names::field_name(&column.name, options.field_names);
        if !taken.insert(name.clone()) {
            return Err(Error::permanent(format!(
                "column {} would share the Avro name {name} with another. Exclude one, or set \
                 kafka.debezium.field_name_adjustment_mode = \"avro_unicode\"",
                column.name
            )));
        }
        let form = Form::new(column, table.key.contains(&i), options)?;
        fields.push(Field {
            name,
            kind: column.kind,
            nullable: form.is_optional(),
            as_text: false,
            debezium: Some(Box::new(form)),
        });
    }
    let name = &table.name;
    let path = [&options.topic_prefix, database, &name.schema, &name.table].join(".");
    let prefix = names::schema_prefix(&topic_name(&path), options.schema_names);
    let key: Vec<_> = table.key.iter().map(|&i| &fields[i]).collect();
    Ok(Plan {
        format: Format::Debezium,
        key_schema: (!key.is_empty())
            .then(|| schema::key(&prefix, &key))
            .transpose()?,
        value_schema: schema::value(&prefix, &fields)?,
        source_prefix: Vec::new(),
        debezium: Some(Envelope::new(options, database, name)),
        table,
        fields,
    })
}
