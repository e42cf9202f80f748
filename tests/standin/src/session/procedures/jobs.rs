//! The procedures that drive the capture and cleanup jobs.

use super::capture::clean;
use super::procedure::{Arguments, Procedure, as_owner};
use crate::error::Result;
use crate::session::results;
use crate::session::state::Session;
use crate::storage::capture;
use crate::types::temporal::DATETIME_DAY;
use crate::types::{Lsn, Payload, Value, guid};

pub static PROCEDURES: [Procedure; 5] = [
    Procedure {
        name: "sp_cdc_start_job",
        parameters: "job_type nvarchar(20)?",
        run: start,
    },
    Procedure {
        name: "sp_cdc_stop_job",
        parameters: "job_type nvarchar(20)?",
        run: stop,
    },
    Procedure {
        name: "sp_cdc_change_job",
        parameters: "job_type nvarchar(20)?, maxtrans int?, maxscans int?, continuous bit?, \
            pollinginterval bigint?, retention bigint?, threshold bigint?",
        run: change,
    },
    Procedure {
        name: "sp_cdc_help_jobs",
        parameters: "",
        run: describe,
    },
    Procedure {
        name: "sp_cdc_scan",
        parameters: "maxtrans int?, maxscans int?",
        run: scan,
    },
];

#[derive(PartialEq)]
enum Job {
    Capture,
    Cleanup,
}

fn named_job(session: &mut Session, arguments: &Arguments) -> Result<Job> {
    as_owner(session)?;
    let name = arguments
        .text("job_type")
        .unwrap_or("capture")
        .to_ascii_lowercase();
    let job = match name.as_str() {
        "capture" => Job::Capture,
        "cleanup" => Job::Cleanup,
        _ => bail!(22992, "The specified @job_type, {name}, is not supported."),
    };
    if !session.database.job.lock().exists {
        bail!(
            22993,
            "The Change Data Capture job table containing job information for database '{}' cannot be found.",
            session.database.name
        );
    }
    Ok(job)
}

fn require_agent(session: &Session) -> Result<()> {
    if session.server.release().is_azure() {
        unsupported!("starting or stopping a job on Azure SQL Database, which has no Agent");
    }
    Ok(())
}

fn start(session: &mut Session, arguments: &Arguments) -> Result<()> {
    require_agent(session)?;
    if named_job(session, arguments)? == Job::Cleanup {
        return clean_expired(session);
    }
    if std::mem::replace(&mut session.database.job.lock().running, true) {
        bail!(
            22022,
            "SQLServerAgent Error: Request to run the job refused because the job is already running."
        );
    }
    Ok(())
}

fn stop(session: &mut Session, arguments: &Arguments) -> Result<()> {
    require_agent(session)?;
    if named_job(session, arguments)? == Job::Cleanup
        || !std::mem::take(&mut session.database.job.lock().running)
    {
        bail!(
            22022,
            "SQLServerAgent Error: Request to stop the job refused because the job is not currently running."
        );
    }
    Ok(())
}

/// Retention counts back from the newest captured commit, not from now.
fn clean_expired(session: &mut Session) -> Result<()> {
    let retention = session.database.job.lock().settings.retention_minutes * (DATETIME_DAY / 1440);
    let context = session.context()?;
    let commits = context.mapped_commits()?;
    let oldest_kept = format!(
        "SELECT min(mapped.c1) {commits} AND mapped.c3 >= (SELECT max(mapped.c3) {commits}) - ?"
    );
    let watermark = session.store.scalar(&oldest_kept, &row![retention])?;
    if watermark.is_null() {
        return Ok(());
    }
    context
        .catalog()
        .instances
        .keys()
        .try_for_each(|&change_table| {
            clean(session, change_table, Lsn::from_bytes(watermark.bytes()))
        })
}

fn change(session: &mut Session, arguments: &Arguments) -> Result<()> {
    let kind = named_job(session, arguments)?;
    if arguments.number("continuous") == Some(0) {
        unsupported!("a capture job that is not continuous");
    }
    let given = |names: &[&str]| names.iter().any(|name| arguments.number(name).is_some());
    match kind {
        Job::Capture if given(&["retention", "threshold"]) => bail!(
            22995,
            "A value for a cleanup parameter cannot be specified when the job type is 'capture'."
        ),
        Job::Cleanup if given(&["maxtrans", "maxscans", "continuous", "pollinginterval"]) => {
            bail!(
                22996,
                "A value for a capture parameter cannot be specified when the job type is 'cleanup'."
            )
        }
        _ => {}
    }
    let settings = &mut session.database.job.lock().settings;
    for (name, setting) in [
        ("maxtrans", &mut settings.max_transactions),
        ("maxscans", &mut settings.max_scans),
        ("pollinginterval", &mut settings.polling_seconds),
        ("retention", &mut settings.retention_minutes),
        ("threshold", &mut settings.threshold),
    ] {
        *setting = arguments.number(name).unwrap_or(*setting);
    }
    Ok(())
}

fn describe(session: &mut Session, _: &Arguments) -> Result<()> {
    const COLUMNS: &str = "job_id uniqueidentifier?, job_type nvarchar(20), job_name sysname?, \
        maxtrans int?, maxscans int?, continuous bit?, pollinginterval bigint?, retention bigint?, \
        threshold bigint?";
    let database = as_owner(session)?.database.clone();
    let job = database.job.lock().clone();
    let named = |number: u8, kind: &str, settings: Vec<Value>| {
        let id = guid::from_wire(&[number, database.id as u8]);
        [
            row![id, kind, format!("cdc.{}_{kind}", database.name)],
            settings,
        ]
        .concat()
    };
    let settings = job.settings;
    let rows = vec![
        named(
            1,
            "capture",
            row![
                settings.max_transactions,
                settings.max_scans,
                true,
                settings.polling_seconds,
                0,
                0
            ],
        ),
        named(
            2,
            "cleanup",
            row![
                0,
                0,
                false,
                0,
                settings.retention_minutes,
                settings.threshold
            ],
        ),
    ];
    results::send_rows(
        session,
        "sp_cdc_help_jobs",
        COLUMNS,
        if job.exists { rows } else { Vec::new() },
    )
}

fn scan(session: &mut Session, _: &Arguments) -> Result<()> {
    as_owner(session)?;
    let (server, database) = (&session.server, &session.database);
    let mut job = database.job.lock();
    if job.running {
        bail!(
            22903,
            "Another connection is already running 'sp_replcmds' for Change Data Capture in the current database."
        );
    }
    capture::scan(
        database,
        &mut job,
        server.datetime(),
        server.options.idle_interval,
    )
}
