//! Shows how many rows a long read has covered.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::Instant;
use tracing::info;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const TEMPLATE: &str = "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left";

/// All progress bars of the process. The log hides them while it writes a line.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Draws a bar on a terminal. Where bars are hidden, it logs a line every [`LOG_INTERVAL`].
pub struct ProgressMeter {
    bar: ProgressBar,
    estimate: u64,
    logged_at: Instant,
}

impl ProgressMeter {
    pub fn new(label: String, rows: u64, estimate: u64) -> Self {
        let bar = ProgressBar::new(estimate)
            .with_style(ProgressStyle::with_template(TEMPLATE).expect("the template is valid"))
            .with_prefix(label)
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
