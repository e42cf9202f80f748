//! What a person reads: logs and progress bars on standard error, and the forms of values.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{Debug, Display};
use std::io::IsTerminal;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokio::time::Instant;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{error, info};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;
use crate::json_log::JsonLines;
use crate::log_queue::LogQueue;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const BAR: &str = "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left";

pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Only the first call has an effect.
pub fn start_logs(format: LogFormat) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        subscribe(format);
        // The usual hook writes to standard error itself, and would wait for its reader.
        std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
            trace if trace.status() == BacktraceStatus::Captured => error!("{panic}; {trace}"),
            _ => error!("{panic}"),
        }));
    });
}

fn subscribe(format: LogFormat) {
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
        .with_writer(|| LogQueue)
        .fmt_fields(debug_fn(write_field).delimited(" "))
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .init();
}

fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let value = one_line(format_args!("{value:?}"));
    match field.name() {
        "message" => write!(line, "{value}"),
        name => write!(line, "{name}={value}"),
    }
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

/// Text with its line breaks and other control characters escaped. A line of JSON stays valid and
/// keeps its meaning, because what JSON leaves unescaped is escaped here in JSON's own notation.
pub fn one_line(text: impl Display) -> String {
    let text = text.to_string();
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            ..' ' => line.extend(c.escape_default()),
            // The other controls, the line separators, and the marks that reorder text.
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => line.push(c),
        }
    }
    line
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
