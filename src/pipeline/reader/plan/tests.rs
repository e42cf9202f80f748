use std::sync::Arc;

use rowtide_core::{CapturedColumns, Lsn, PinnedRange, TableName};

use super::*;

fn at(number: u8) -> Point {
    Point::Lsn(Lsn([0, 0, 0, 0, 0, 0, 0, 0, 0, number]))
}

fn id(name: &str) -> CaptureId {
    CaptureId::Instance {
        name: name.into(),
        created: String::new(),
    }
}

fn columns(ids: &[i32], key: &[i32]) -> Option<Arc<CapturedColumns>> {
    Some(Arc::new(CapturedColumns {
        names: ids.iter().map(|id| (*id, format!("c{id}"))).collect(),
        key: key.to_vec(),
    }))
}

/// A table at position 10 of instance `a`, with the max position at 50.
struct Case {
    stream: Stream,
    config: TableConfig,
    database: Database,
    table: TableFacts,
    quiet_since: Vec<(CaptureId, Point)>,
    run_state: RunState,
}

impl Case {
    fn with_min_positions(min_positions: &[(&str, Option<u8>)]) -> Self {
        let capture = |(name, min_position): &(&str, Option<u8>)| Capture {
            id: id(name),
            min_position: min_position.map(at),
            supports_net: true,
            is_readable: true,
            retypes: 0,
            columns: columns(&[1, 2], &[1]),
        };
        let fork = Some("first".to_owned());
        Self {
            stream: Stream::new(
                Mode::Net,
                Origin {
                    fork: fork.clone(),
                    object_id: 1,
                    capture: id("a"),
                },
                at(10),
            ),
            config: TableConfig::default(),
            database: Database {
                name: "d".into(),
                fork,
                fork_point: None,
                cdc_enabled: true,
                snapshot_allowed: false,
                read_only: false,
                utc_offset_minutes: 0,
            },
            table: TableFacts {
                name: TableName::new("dbo", "t"),
                object_id: 1,
                modified: String::new(),
                captures: min_positions.iter().map(capture).collect(),
            },
            quiet_since: Vec::new(),
            run_state: RunState::default(),
        }
    }

    fn step(&self) -> Result<Step> {
        let facts = Facts {
            database: &self.database,
            max_position: Some(at(50)),
            witness: None,
            table: &self.table,
            quiet_since: &self.quiet_since,
        };
        plan(Some(&self.stream), &self.config, &facts, self.run_state)
    }

    fn is_gap(&self) -> bool {
        self.step()
            .is_err_and(|error| error.message.starts_with("gap"))
    }
}

#[test]
fn a_position_at_the_floor_continues_and_one_below_it_is_a_gap() {
    assert_eq!(
        Case::with_min_positions(&[("a", Some(10))]).step(),
        Ok(Step::Read(at(50)))
    );
    assert!(Case::with_min_positions(&[("a", Some(11))]).is_gap());
}

#[test]
fn a_quiet_span_is_passed_only_if_it_reaches_back_to_the_position() {
    let mut case = Case::with_min_positions(&[("a", Some(0))]);
    for (capture, since, step) in [
        ("a", 10, Step::Advance(at(50))),
        ("a", 11, Step::Read(at(50))),
        ("b", 10, Step::Read(at(50))),
    ] {
        case.quiet_since = vec![(id(capture), at(since))];
        assert_eq!(case.step(), Ok(step));
    }
}

#[test]
fn another_history_is_a_gap_whatever_the_floor() {
    let changes: [fn(&mut Case); 5] = [
        |case| case.stream.gap = Some(Gap::WentBack),
        |case| case.database.fork = Some("second".into()),
        |case| case.table.object_id = 2,
        |case| case.stream.position = at(51),
        |case| case.stream.position = Point::Version(10),
    ];
    for change in changes {
        let mut case = Case::with_min_positions(&[("a", Some(0))]);
        change(&mut case);
        assert!(case.is_gap(), "{:?}", case.step());
    }
}

#[test]
fn a_new_fork_is_a_gap_unless_all_that_was_published_or_pinned_precedes_it() {
    let cut_over = |position, fork_point| {
        let mut case = Case::with_min_positions(&[("a", Some(0))]);
        let Point::Lsn(lsn) = at(fork_point) else {
            unreachable!()
        };
        let parent = "first".into();
        case.stream.position = at(position);
        case.database.fork = Some("second".into());
        case.database.fork_point = Some(rowtide_core::ForkPoint { parent, lsn });
        case
    };
    assert_eq!(cut_over(10, 11).step(), Ok(Step::Read(at(50))));
    assert_eq!(cut_over(51, 52).step(), Ok(Step::Wait));

    let changes: [fn(&mut Stream); 7] = [
        |stream| stream.position = at(11),
        |stream| stream.origin.fork = Some("another".into()),
        |stream| stream.replay_until = Some(at(11)),
        |stream| stream.load_ended = Some("a time".into()),
        |stream| stream.load = Some(InitialLoad::Sweeping { topic_ends: vec![] }),
        |stream| stream.gap = Some(Gap::Restored),
        |stream| {
            let (to, resume) = (at(11), None);
            stream.range = Some(rowtide_core::PinnedRange { to, resume });
        },
    ];
    for change in changes {
        let mut case = cut_over(10, 11);
        change(&mut case.stream);
        assert!(case.is_gap(), "{:?}", case.stream);
    }
}

#[test]
fn a_position_above_the_maximum_is_explained() {
    let mut case = Case::with_min_positions(&[("a", Some(0))]);
    case.stream.position = at(51);
    let message = case.step().unwrap_err().message;
    for words in ["wanted", "available", "rowtide resync"] {
        assert!(message.to_lowercase().contains(words), "{message}");
    }
}

#[test]
fn a_second_instance_takes_over_exactly_at_its_floor() {
    assert_eq!(
        Case::with_min_positions(&[("a", Some(0)), ("b", None)]).step(),
        Ok(Step::Read(at(50)))
    );
    let mut case = Case::with_min_positions(&[("a", Some(0)), ("b", Some(30))]);
    assert_eq!(case.step(), Ok(Step::Read(at(30))));

    case.stream.position = at(30);
    let Ok(Step::Amend {
        stream,
        new_epoch: false,
        ..
    }) = case.step()
    else {
        panic!("{:?}", case.step())
    };
    assert_eq!((stream.origin.capture, stream.position), (id("b"), at(30)));
}

#[test]
fn a_pinned_range_is_read_as_it_was_or_else_replayed_in_full() {
    let mut case = Case::with_min_positions(&[("a", Some(0)), ("b", Some(5))]);
    case.stream.range = Some(PinnedRange {
        to: at(20),
        resume: None,
    });
    case.quiet_since = vec![(id("a"), at(0))];
    assert_eq!(case.step(), Ok(Step::Read(at(20))));

    case.table.captures.remove(0);
    let Ok(Step::Amend {
        stream,
        new_epoch: true,
        ..
    }) = case.step()
    else {
        panic!("{:?}", case.step())
    };
    assert_eq!((stream.range, stream.replay_until), (None, Some(at(20))));
}

#[test]
fn a_resync_crosses_a_gap_and_no_other_load_does() {
    let mut case = Case::with_min_positions(&[("a", Some(11))]);
    case.stream.load = Some(InitialLoad::Requested);
    assert!(matches!(case.step(), Ok(Step::Restart { .. })));
    for purpose in [LoadPurpose::Repair("id".into()), LoadPurpose::Backfill] {
        case.stream.purpose = purpose;
        assert!(case.is_gap());
    }
}

#[test]
fn chunks_and_ranges_take_turns_and_a_goal_holds_only_after_the_load() {
    let mut case = Case::with_min_positions(&[("a", Some(0))]);
    case.run_state.goal = Some(at(10));
    assert_eq!(case.step(), Ok(Step::CaughtUp));
    case.stream.load = Some(InitialLoad::Requested);
    assert_eq!(case.step(), Ok(Step::Read(at(50))));
    case.run_state.load_is_due = true;
    assert_eq!(case.step(), Ok(Step::Load));
}

#[test]
fn an_instance_is_left_only_for_one_that_serves_as_well() {
    let switches = |order: [&str; 2], change: fn(&mut Capture), excluded: &[&str]| {
        let mut case = Case::with_min_positions(&order.map(|name| (name, Some(0))));
        let other = case.table.captures.iter_mut().find(|c| c.id == id("b"));
        change(other.unwrap());
        case.config.exclude_columns = excluded.iter().map(ToString::to_string).collect();
        matches!(case.step(), Ok(Step::Amend { .. }))
    };
    let (newer, older) = (["a", "b"], ["b", "a"]);

    assert!(switches(newer, |_| {}, &[]));
    assert!(!switches(older, |_| {}, &[]));
    assert!(switches(
        older,
        |b| b.columns = columns(&[1, 2, 3], &[1]),
        &[]
    ));
    assert!(!switches(
        newer,
        |b| b.columns = columns(&[1, 3, 4], &[1]),
        &[]
    ));
    assert!(switches(
        newer,
        |b| b.columns = columns(&[1, 3], &[1]),
        &["[C2]"]
    ));
    assert!(!switches(
        newer,
        |b| b.columns = columns(&[1, 2, 3], &[2]),
        &[]
    ));
    assert!(!switches(newer, |b| b.is_readable = false, &[]));
}
