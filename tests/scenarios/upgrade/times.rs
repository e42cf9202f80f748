//! Topics and targets in which release 1 dropped the seventh digit of a time.

use super::Release1;
use crate::events::times::cut_times_stop_their_table;
use crate::support::TRACKING;
use crate::warehouse::site::Site;

cases! {
    cut_times_go_on_into_postgres: times_go_on(&Site::postgres(), TRACKING),
    cut_times_go_on_into_sql_server: times_go_on(&Site::sqlserver(), "net"),
}

fn times_go_on(site: &Site, mode: &str) {
    cut_times_stop_their_table(site, mode, |config, line| {
        Release1(&site.rig).command(config, line);
    });
}
