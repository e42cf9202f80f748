//! Tables are renamed, columns come, go and change, and a second capture instance takes over.

mod backfill;
mod columns;
mod instances;
mod renames;

use rowtide_rig::Rig;

use crate::support::T;

const ADD_C: &str = "ALTER TABLE dbo.t ADD c int NULL";

fn add_second_instance(rig: &Rig) {
    let arguments = "@capture_instance = N'second', @supports_net_changes = 1";
    rig.sql.enable_capture(T, arguments);
}

fn drop_first_instance(rig: &Rig) {
    rig.sql.exec(
        "EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N't', \
         @capture_instance = N'dbo_t'",
    );
}
