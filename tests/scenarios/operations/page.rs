//! The page at `/`, where a table's name stays text.

use std::env;
use std::process::Command;

use rowtide_rig::{Connector, Process, Rig};

use crate::support::{COLUMNS, Http, insert};

const TAG: &str = "dbo.[<img src=x onerror=alert(1)>]";
const ESCAPED: &str = "dbo.[&lt;img src=x onerror=alert(1)&gt;]";

/// Runs a table that has published three events, and one that does not exist.
fn run(rig: &Rig) -> (Connector<'_>, Http) {
    rig.sql.create_captured(TAG, COLUMNS);
    insert(rig, TAG, 1..=3);
    // Otherwise the rows could be published twice: by the load, and as changes.
    rig.sql.wait_for_capture();
    let (mut connector, http) = Http::run(rig, &rig.config().table(TAG).table("dbo.[<script>]"));
    http.wait_for_metric(&mut connector, "events_total", &[TAG], 3.0);
    http.wait_for_metric(&mut connector, "table_phase", &[TAG, "streaming"], 1.0);
    http.wait_unready(&mut connector, &["<script>"]);
    connector.wait_until("the plot to rise", || http.get("/").1.contains(",4 "));
    (connector, http)
}

fn assert_shows_both_tables(html: &str) {
    for text in [
        ESCAPED,
        "dbo.[&lt;script&gt;] is stopped",
        ">streaming<",
        ">not ready<",
        ">3<",
    ] {
        assert!(html.contains(text), "no {text} in {html}");
    }
    for text in ["<img", "<script", "http://", "https://"] {
        assert!(!html.contains(text), "{text} in {html}");
    }
    assert_eq!(html.matches("<polyline").count(), 3);
}

#[test]
fn the_page_escapes_names_and_needs_no_outside_asset() {
    let rig = Rig::start();
    let (_connector, http) = run(&rig);

    assert_shows_both_tables(&http.get("/").1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_makes_no_element_of_a_table_name() {
    let rig = Rig::start();
    let (_connector, http) = run(&rig);
    let profile = rig.file("").with_extension("profile");
    let mut browser = Command::new(env::var("ROWTIDE_TEST_CHROMIUM").unwrap_or("chromium".into()));
    browser
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", profile.display()));
    // Chromium's sandbox does not start as root.
    if std::os::unix::fs::MetadataExt::uid(&rig.file("").metadata().unwrap()) == 0 {
        browser.arg("--no-sandbox");
    }
    browser.args(["--dump-dom", &format!("http://{}/", http.0)]);

    let document = Process::spawn("chromium", &mut browser)
        .finish()
        .expect_code(0);

    assert_shows_both_tables(&document.stdout);
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_accepts_the_metrics() {
    let rig = Rig::start();
    let (_connector, http) = run(&rig);
    let scraped = std::fs::File::open(rig.file(http.get("/metrics").1)).unwrap();

    let checked = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(scraped)
        .output();

    let checked = checked.expect("promtool on the PATH");
    assert!(checked.status.success(), "{checked:?}");
}
