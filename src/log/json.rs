//! Writes each log event as a line of JSON, with `time`, `level`, `message`, and the fields of the
//! event and its spans, such as `table`.

use std::fmt::Debug;
use std::io::Write;

use chrono::{SecondsFormat, Utc};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::queue::LogQueue;
use crate::terminal::one_line;

pub struct JsonLines;

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        // The span `table{name=dbo.Emp}` gives "table": "dbo.Emp".
        if let Some(name) = fields.0.remove("name") {
            fields.set(span.name(), name);
        }
        span.extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut line = Fields::default();
        line.set(
            "time",
            Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
        );
        line.set("level", event.metadata().level().as_str().to_lowercase());
        for span in context
            .event_scope(event)
            .into_iter()
            .flat_map(|scope| scope.from_root())
        {
            if let Some(Fields(fields)) = span.extensions().get() {
                line.0.extend(fields.clone());
            }
        }
        event.record(&mut line);
        let line = one_line(Value::Object(line.0)) + "\n";
        // The queue never returns an error. When it is full, it drops the line and counts it.
        let _ = LogQueue.write_all(line.as_bytes());
    }
}
