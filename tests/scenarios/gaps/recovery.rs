//! A stopped table stays stopped for as long as its cause stands, and no longer.

use rowtide_rig::Rig;

use crate::support::{T, TRACKING, assert_exact, command, loaded};

#[test]
fn a_resync_after_a_reset_can_move_the_table_to_another_topic() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3).with("topic", "{name}.moved");
    command(&rig, &config, "state reset dbo.t --apply");
    rig.try_run_once(&config)
        .expect_code(1)
        .expect_log(&[T, "rowtide resync"]);

    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);

    assert_eq!(
        command(&rig, &config, "tail dbo.t")
            .matches(".moved")
            .count(),
        3
    );
}

/// The stand-in counts versions from zero again, so that nothing but the head shows the reset.
mod standin {
    use super::*;

    #[test]
    fn a_server_that_went_back_stays_a_gap_once_it_has_passed_the_position() {
        let rig = Rig::start();
        let config = loaded(&rig, TRACKING, 1..=20);
        let update = |ids: std::ops::RangeInclusive<i64>| {
            ids.for_each(|id| {
                rig.sql
                    .exec(format!("UPDATE dbo.t SET v = v + '!' WHERE id = {id}"))
            });
        };
        update(1..=5);
        rig.run_once(&config);
        rig.sql.exec("ALTER TABLE dbo.t DISABLE CHANGE_TRACKING");
        rig.sql.set_database("CHANGE_TRACKING = OFF");
        rig.sql.enable_tracking(T);

        for ids in [1..=1, 2..=20] {
            update(ids);
            rig.try_run_once(&config)
                .expect_code(1)
                .expect_log(&["gap", "went back"]);
        }

        command(&rig, &config, "resync dbo.t");
        rig.run_once(&config);
        assert_exact(&rig, T);
    }
}
