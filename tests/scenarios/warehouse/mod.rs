//! `rowtide load`. Most scenarios run twice: on PostgreSQL, and on SQL Server.

/// Makes `postgres::NAME` and `sqlserver::NAME` of each function that takes a [`Site`].
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        mod postgres {
            $(
                #[test]
                #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
                fn $name() {
                    super::$name(&super::Site::postgres());
                }
            )+
        }

        mod sqlserver {
            $(
                #[test]
                fn $name() {
                    super::$name(&super::Site::sqlserver());
                }
            )+
        }
    };
}

mod applying;
mod columns;
mod faults;
mod manual;
mod monitoring;
mod process;
pub mod site;
mod stalls;
mod tampering;
mod topics;
mod types;
mod usage;
