//! Keys that the server calls equal, and Kafka does not.

use rowtide_rig::Rig;

use crate::support::{T, assert_exact, capture};

in_modes!(a_respelled_key_leaves_one_row);
fn a_respelled_key_leaves_one_row(mode: &str) {
    let rig = Rig::start();
    rig.sql.exec(
        "CREATE TABLE dbo.t (code varchar(9), at datetimeoffset(0), v int, PRIMARY KEY (code, at)); \
         INSERT INTO dbo.t VALUES ('A1 ', '2024-01-01T12:00:00Z', 1), \
         ('b', '2024-01-01T12:00:00Z', 2), ('c', '2024-01-01T12:00:00Z', 3)",
    );
    capture(&rig, T, mode);
    let config = rig.config().table(T).with("mode", mode);
    rig.run_once(&config);
    // The changes right after a load are read one by one in every mode.
    rig.run_once(&config);

    rig.sql.exec(
        "UPDATE dbo.t SET code = RTRIM(code); DELETE FROM dbo.t WHERE v = 2; \
         INSERT INTO dbo.t VALUES ('B', '2024-01-01T12:00:00Z', 2); \
         UPDATE dbo.t SET at = '2024-01-01T13:00:00+01:00' WHERE v = 3",
    );
    rig.run_once(&config);

    assert_exact(&rig, T);
}
