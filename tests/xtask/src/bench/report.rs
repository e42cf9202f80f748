//! Measurements, and their medians and ratios.

use super::testbed::Variant;

pub const RATE: &str = "thousand events per CPU second";
pub const CPU: &str = "CPU time an event, µs";
pub const PEAK: &str = "peak memory, MiB";
pub const FIRST_EVENT: &str = "start to first event, s";

/// One measurement in one pass.
pub struct Figure {
    pub what: String,
    pub variant: Variant,
    pub value: f64,
}

#[derive(Default)]
pub struct Figures(Vec<Figure>);

impl Figures {
    pub fn add(&mut self, what: impl Into<String>, variant: Variant, value: f64) {
        let what = what.into();
        eprintln!("  {what}: {} {value:.2}", variant.label());
        self.0.push(Figure {
            what,
            variant,
            value,
        });
    }

    pub fn median(&self, what: &str, variant: Variant) -> Option<f64> {
        let passes = self.passes(what, variant);
        (!passes.is_empty()).then(|| percentile(passes, 50))
    }

    fn passes(&self, what: &str, variant: Variant) -> Vec<f64> {
        let wanted = |figure: &&Figure| figure.what == what && figure.variant == variant;
        self.0.iter().filter(wanted).map(|f| f.value).collect()
    }
}

/// By nearest rank.
pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn print(figures: &Figures) {
    let mut rows = Vec::new();
    for figure in &figures.0 {
        let row = (&figure.what, figure.variant);
        if !rows.contains(&row) {
            let last_of_kind = rows.iter().rposition(|(what, _)| *what == row.0);
            rows.insert(last_of_kind.map_or(rows.len(), |at| at + 1), row);
        }
    }
    println!(
        "\n| Measure | Connector | Median | Least | Most | Ratio to Debezium | Ratio to release 1 |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (what, variant) in rows {
        let [median, least, most] =
            [50, 0, 100].map(|percent| percentile(figures.passes(what, variant), percent));
        let debezium =
            match figures.median(what, Variant::SmallDebezium).is_some() && what.ends_with(PEAK) {
                true => Variant::SmallDebezium,
                false => Variant::Debezium,
            };
        let ratios = [debezium, Variant::Release1].map(|baseline| {
            let theirs = figures.median(what, baseline);
            theirs.map_or(String::new(), |theirs| format!("{:.2}", median / theirs))
        });
        let ratios = ratios.join(" | ");
        let label = variant.label();
        println!("| {what} | {label} | {median:.2} | {least:.2} | {most:.2} | {ratios} |");
    }
}
