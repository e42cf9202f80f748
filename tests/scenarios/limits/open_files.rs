//! Kafka's clients take file descriptors, and report a lack of them as brokers that are away.

use rowtide_rig::Rig;

use super::assert_refused;
use crate::support::{T, create};

#[test]
fn too_low_a_limit_on_open_files_is_named() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    let run_after = |prelude: &str| {
        let command = rig.capped_command_after(prelude);
        rig.spawn_from(command, &config, &["run", "--once"])
            .finish()
    };

    for limit in ["32", "255"] {
        let refused = run_after(&format!("ulimit -n {limit}"));
        assert_refused(&refused, &[limit, "at least 256", "ulimit -n"]);
    }
    rig.sql.wait_for_capture();
    run_after("ulimit -n 256").expect_code(0);
    run_after("ulimit -S -n 32").expect_code(0);
}
