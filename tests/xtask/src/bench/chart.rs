//! The README's chart: a pair of bars for each of the backlog's main figures.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::report::{FIRST_EVENT, Figures, PEAK, RATE};
use super::testbed::Variant::{self, Debezium, Rowtide, SmallDebezium};

/// The phase, the measure, its decimals, and the Debezium to compare with.
const PANELS: [(&str, &str, usize, Variant); 5] = [
    ("Inserts", RATE, 0, Debezium),
    ("Updates", RATE, 0, Debezium),
    ("Initial load", RATE, 0, Debezium),
    ("Inserts", PEAK, 0, SmallDebezium),
    ("Inserts", FIRST_EVENT, 2, Debezium),
];
const BARS: [(&str, &str); 2] = [("rowtide", "#0b6e99"), ("Debezium", "#9aa5ad")];
const PANEL_HEIGHT: usize = 68;
const BAR_HEIGHT: usize = 19;
const BARS_LEFT: f64 = 90.0;
const LONGEST_BAR: f64 = 480.0;

pub fn draw(figures: &Figures, path: &Path) -> Result<()> {
    let height = PANELS.len() * PANEL_HEIGHT + 14;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
"#
    );
    for (panel, (phase, measure, digits, debezium)) in PANELS.into_iter().enumerate() {
        let what = format!("{phase}: {measure}");
        let median = |variant| figures.median(&what, variant).context(what.clone());
        let values = [median(Rowtide)?, median(debezium)?];
        let better = if measure == RATE { "more" } else { "less" };
        let top = panel * PANEL_HEIGHT + 24;
        writeln!(
            svg,
            r#"<text x="12" y="{top}"><tspan font-weight="bold">{what}</tspan> ({better} is better)</text>"#
        )?;
        for (bar, ((label, colour), value)) in BARS.into_iter().zip(values).enumerate() {
            let y = top + 7 + bar * BAR_HEIGHT;
            let width = LONGEST_BAR * value / values[0].max(values[1]);
            let (baseline, right) = (y + 13, BARS_LEFT + width + 6.0);
            writeln!(
                svg,
                r#"<text x="12" y="{baseline}">{label}</text>
<rect x="{BARS_LEFT}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/>
<text x="{right:.0}" y="{baseline}">{value:.digits$}</text>"#
            )?;
        }
    }
    Ok(fs::write(path, svg + "</svg>\n")?)
}
