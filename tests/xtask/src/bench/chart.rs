//! The README's chart: a pair of bars for each of the backlog's main figures.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::backlog::{FIRST_EVENT, PEAK, RATE};
use super::report::Figures;
use super::stage::Contender;

const PANELS: [(&str, &str, usize); 5] = [
    ("Inserts", RATE, 0),
    ("Updates", RATE, 0),
    ("Initial load", RATE, 0),
    ("Inserts", PEAK, 0),
    ("Inserts", FIRST_EVENT, 2),
];
const BARS: [(Contender, &str); 2] = [
    (Contender::AllChanges, "#0b6e99"),
    (Contender::Debezium, "#9aa5ad"),
];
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
    for (panel, (phase, measure, digits)) in PANELS.into_iter().enumerate() {
        let what = format!("{phase}: {measure}");
        let median = |(contender, _)| figures.median(&what, contender).context(what.clone());
        let values = [median(BARS[0])?, median(BARS[1])?];
        let better = if measure == RATE { "more" } else { "less" };
        let top = panel * PANEL_HEIGHT + 24;
        writeln!(
            svg,
            r#"<text x="12" y="{top}"><tspan font-weight="bold">{what}</tspan> ({better} is better)</text>"#
        )?;
        for (bar, ((contender, colour), value)) in BARS.into_iter().zip(values).enumerate() {
            let (label, y) = (contender.label(), top + 7 + bar * BAR_HEIGHT);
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
