//! A table of 1,000 columns. `cargo xtask bench-growth` measures every command on one.

use rowtide_rig::Rig;

use crate::support::T;

/// `tail` decodes the same events and also prints them, so it takes longer than a `verify` whose
/// cost follows the columns. Comparing CPU times makes the machine's speed and load of no account.
#[test]
fn verify_does_not_search_a_row_for_each_of_its_columns() {
    let rig = Rig::start();
    let each = |text: &str| String::from_iter((1..1000).map(|i| text.replace('#', &i.to_string())));
    let columns = each(", c# int");
    rig.sql
        .exec(format!("CREATE TABLE {T} (id int PRIMARY KEY{columns})"));
    let values = each(", value");
    rig.sql.exec(format!(
        "INSERT INTO {T} SELECT value{values} FROM GENERATE_SERIES(1, 600)"
    ));
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    let config = rig.config().table(T);
    rig.run_once(&config);
    rig.sql
        .exec(format!("UPDATE {T} SET c999 = 0 WHERE id = 1"));
    rig.run_once(&config);

    let [tail, verify] = ["tail", "verify"].map(|command| {
        let (finished, cpu_time) = rig.spawn_capped(&config, &[command, T]).finish_timed();
        finished.expect_code(0);
        cpu_time
    });

    assert!(
        verify < 2 * tail,
        "verify took {verify:?}, and tail {tail:?}"
    );
}
