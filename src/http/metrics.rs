//! Collects the metrics of one scrape, and hands them to Prometheus's text encoder.

use num_traits::AsPrimitive;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

type Sample = (Vec<(String, String)>, f64);

#[derive(Debug, Default)]
pub struct Metrics {
    /// This is a label on every sample, so that one Prometheus can tell connectors apart.
    connector: String,
    /// Each family's name, help text and samples.
    families: Vec<(String, String, Vec<Sample>)>,
}

/// The samples that share one metric name.
pub struct Family<'a>(&'a mut Vec<Sample>);

impl Metrics {
    pub fn of_connector(&mut self, name: &str) -> &mut Self {
        self.connector = name.to_owned();
        self
    }

    /// Adds `rowtide_<name>`. It is a counter if the name ends in `_total`, and otherwise a gauge.
    pub fn family(&mut self, name: &str, help: &str) -> Family<'_> {
        let family = (name.to_owned(), help.to_owned(), Vec::new());
        let (.., samples) = self.families.push_mut(family);
        Family(samples)
    }

    /// Adds a family that has at most one sample.
    pub fn single(&mut self, name: &str, help: &str, value: Option<impl AsPrimitive<f64>>) {
        self.family(name, help).sample(&[], value);
    }

    pub(super) fn into_text(self) -> String {
        let labels = [("connector".into(), self.connector.clone().into())];
        let mut registry = Registry::with_prefix_and_labels("rowtide", labels.into_iter());
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
        text
    }
}

impl Family<'_> {
    /// Adds a sample, unless its value is unknown.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: Option<impl AsPrimitive<f64>>) {
        let labels = labels.iter().map(|&(k, v)| (k.into(), v.into()));
        self.0.extend(value.map(|v| (labels.collect(), v.as_())));
    }
}

/// Unlike a registered metric, a collector lists a family even while it has no samples.
impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, help, samples) in &self.families {
            let (name, kind) = match name.strip_suffix("_total") {
                Some(stem) => (stem, MetricType::Counter),
                None => (name.as_str(), MetricType::Gauge),
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                // Whole numbers are passed as integers, or the encoder would write 1 as `1.0`.
                match kind {
                    MetricType::Counter => ConstCounter::new(*value as u64).encode(sample)?,
                    _ if value.fract() == 0.0 => sample.encode_gauge(&(*value as i64))?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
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

    #[test]
    fn a_family_without_samples_is_listed_and_fractions_are_kept() {
        let mut metrics = Metrics::default();
        metrics.of_connector("hr").family("rows", "Rows.");
        let mut lag = metrics.family("lag_seconds", "Lag.");
        lag.sample(&[("table", "a")], Some(0.001));
        lag.sample(&[("table", "b")], Some(2.0));
        assert_eq!(
            metrics.into_text(),
            "# HELP rowtide_rows Rows.\n# TYPE rowtide_rows gauge\n\
             # HELP rowtide_lag_seconds Lag.\n# TYPE rowtide_lag_seconds gauge\n\
             rowtide_lag_seconds{connector=\"hr\",table=\"a\"} 0.001\n\
             rowtide_lag_seconds{connector=\"hr\",table=\"b\"} 2\n"
        );
    }
}
