//! Peak memory when one row has a value that is far too large for its topic.

use super::report::{Figures, PEAK};
use super::testbed::Variant::{Release1, Rowtide};
use super::testbed::{Instance, Job, Testbed, peak_mib};

const DOCUMENTS: &str = "dbo.documents";

pub fn memory(testbed: &Testbed) -> Figures {
    let (mut figures, sql) = (Figures::default(), &testbed.rig.sql);
    let megabytes = testbed.options.value_mb;
    sql.exec("EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE");
    sql.create_captured(DOCUMENTS, "id int PRIMARY KEY, body varchar(max)");
    let mut runs = Vec::new();
    for (loads, way) in [(false, "inserted"), (true, "loaded")] {
        for omits in [true, false] {
            let job = Job {
                loads,
                ..Job::DEFAULT
            };
            for instance in testbed.instances(&[Rowtide, Release1], job) {
                if !loads {
                    instance.save_position();
                }
                runs.push((instance, way, omits));
            }
        }
    }
    sql.exec(format!(
        "INSERT INTO {DOCUMENTS} VALUES (1, REPLICATE(CAST('x' AS varchar(max)), {}))",
        megabytes * 1_000_000
    ));
    sql.wait_for_capture();

    for (instance, way, omits) in runs {
        let outcome = if omits { "omitted" } else { "refused" };
        let what = format!("A value of {megabytes} MB, {way} and {outcome}: {PEAK}");
        figures.add(what, instance.variant, meet_value(&instance, omits));
    }
    figures
}

/// The testbed's other table keeps the process alive after this one has stopped.
fn meet_value(instance: &Instance, omits: bool) -> f64 {
    let mut connector = match omits {
        true => instance.start_with(&instance.config().with("on_too_large", "omit")),
        false => instance.start(),
    };
    if omits {
        let topic = instance.topic(DOCUMENTS);
        connector.wait_until("the row's event", || topic.end() > 0);
    } else {
        connector.wait_for_log(&[DOCUMENTS, "stopped", "on_too_large"]);
    }
    let peak = peak_mib(&connector);
    connector.terminate();
    peak
}
