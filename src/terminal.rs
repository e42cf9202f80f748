//! What a person reads: logs and progress bars on standard error, and the forms of values.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokio::time::Instant;
use tracing::info;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;
use crate::json_log::JsonLines;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const BAR: &str = "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn start_logs(format: LogFormat) {
    let asked = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    // The driver logs each server error that the pipeline goes on to explain.
    let filter =
        EnvFilter::builder().parse_lossy(format!("{},tiberius=off,{asked}", LevelFilter::INFO));
    if format == LogFormat::Json {
        BARS.set_draw_target(ProgressDrawTarget::hidden());
        return tracing_subscriber::registry()
            .with(filter)
            .with(JsonLines)
            .init();
    }
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| AboveBars)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .init();
}

/// A duration in its two largest units, as in `2d 23h`.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let largest = parts
        .iter()
        .skip_while(|(count, unit)| *count == 0 && *unit != 's');
    let shown = largest
        .take(2)
        .enumerate()
        .filter(|(i, (count, _))| *i == 0 || *count > 0);
    let shown: Vec<_> = shown
        .map(|(_, (count, unit))| format!("{count}{unit}"))
        .collect();
    shown.join(" ")
}

/// Text with its line breaks and other control characters escaped.
pub fn one_line(text: impl Display) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.to_string().chars().map(escape).collect()
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        BARS.suspend(|| std::io::stderr().write_all(line))
            .map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}

/// A count of rows: a bar on a terminal, and log lines elsewhere.
pub struct Progress {
    bar: ProgressBar,
    estimate: u64,
    logged_at: Instant,
}

impl Progress {
    pub fn new(doing: String, rows: u64, estimate: u64) -> Self {
        let bar = ProgressBar::new(estimate)
            .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"))
            .with_prefix(doing)
            .with_finish(ProgressFinish::AndClear);
        let mut progress = Self {
            bar: BARS.add(bar),
            estimate,
            logged_at: Instant::now(),
        };
        progress.bar.set_position(rows);
        progress.bar.reset_eta();
        progress.log(rows);
        progress
    }

    pub fn reach(&mut self, rows: u64) {
        self.bar.set_length(self.estimate.max(rows));
        self.bar.set_position(rows);
        if BARS.is_hidden() && self.logged_at.elapsed() >= LOG_INTERVAL {
            self.log(rows);
        }
    }

    fn log(&mut self, rows: u64) {
        info!(
            "{}: {rows} of about {} rows",
            self.bar.prefix(),
            self.estimate.max(rows)
        );
        self.logged_at = Instant::now();
    }
}
