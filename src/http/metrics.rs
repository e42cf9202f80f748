//! Prometheus's text format, written afresh for each scrape.

use std::fmt::{Display, Write};

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Metrics {
    text: String,
    /// On every sample, so that one Prometheus can tell connectors apart.
    connector: String,
}

/// The samples of one name.
pub struct Family<'a> {
    metrics: &'a mut Metrics,
    name: &'a str,
}

impl Metrics {
    pub fn of_connector(&mut self, name: &str) -> &mut Self {
        self.connector = name.to_owned();
        self
    }

    /// `name` goes without its prefix, `rowtide_`. One that ends in `_total` is a counter.
    pub fn family<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = write!(
            self.text,
            "# HELP rowtide_{name} {help}\n# TYPE rowtide_{name} {kind}\n"
        );
        Family {
            metrics: self,
            name,
        }
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }
}

impl Family<'_> {
    /// A value that is not known has no sample.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: Option<impl Display>) {
        let Some(value) = value else { return };
        let Metrics { text, connector } = &mut *self.metrics;
        let _ = write!(
            text,
            "rowtide_{}{{connector=\"{}\"",
            self.name,
            escape(connector)
        );
        for (name, label) in labels {
            let _ = write!(text, ",{name}=\"{}\"", escape(label));
        }
        let _ = writeln!(text, "}} {value}");
    }
}

fn escape(label: &str) -> String {
    label
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_sample() {
        let mut metrics = Metrics::default();
        let mut family = metrics.of_connector("hr").family("events_total", "Events.");
        family.sample(&[("table", "a\"} 1\nb\\")], Some(7));
        family.sample(&[("table", "unknown")], None::<u64>);
        assert_eq!(
            metrics.into_text(),
            "# HELP rowtide_events_total Events.\n# TYPE rowtide_events_total counter\n\
             rowtide_events_total{connector=\"hr\",table=\"a\\\"} 1\\nb\\\\\"} 7\n"
        );
    }
}
