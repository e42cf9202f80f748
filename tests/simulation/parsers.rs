//! Seeded properties of the parsers for LSNs, table names and stored state.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rowtide_core::{
    CaptureId, Checkpoint, InitialLoad, KeyRange, Lsn, Mode, Origin, PinnedRange, Point, Resume,
    Serial, StateKey, Stream, TableName, TablePattern, decode_state, encode_state,
};

const CASES: u64 = 3000;
/// What some parser gives a meaning, and characters whose case or width is awkward.
const ALPHABET: &str = "[]].\"*?:,{}\\ \t\n\0-_$0019afFgxXéİß漢😀";

fn for_each_case(property: impl Fn(&mut Random)) {
    (0..CASES).for_each(|seed| property(&mut Random::seed_from_u64(seed)));
}

fn character(random: &mut Random) -> char {
    let alphabet: Vec<_> = ALPHABET.chars().collect();
    *alphabet.choose(random).expect("a character")
}

fn text(random: &mut Random) -> String {
    let length = random.random_range(1..12);
    (0..length).map(|_| character(random)).collect()
}

/// Inserts, removes, replaces or swaps a few items, or cuts the end off.
fn damage<T>(random: &mut Random, mut items: Vec<T>, item: fn(&mut Random) -> T) -> Vec<T> {
    for _ in 0..random.random_range(1..4) {
        let Some(last) = items.len().checked_sub(1) else {
            break;
        };
        let at = random.random_range(0..=last);
        match random.random_range(0..9) {
            0..2 => items.insert(at, item(random)),
            2..4 => drop(items.remove(at)),
            4..6 => items[at] = item(random),
            6..8 => items.swap(at, random.random_range(0..=last)),
            _ => items.truncate(at),
        }
    }
    items
}

fn damage_text(random: &mut Random, text: &str) -> String {
    String::from_iter(damage(random, text.chars().collect(), character))
}

fn any_point(random: &mut Random) -> Point {
    match random.random() {
        true => Point::Lsn(Lsn(random.random())),
        false => Point::Version(random.random()),
    }
}

fn any_checkpoint(random: &mut Random) -> Checkpoint {
    let origin = Origin {
        fork: Some(text(random)),
        object_id: random.random(),
        capture: CaptureId::Instance {
            name: text(random),
            created: text(random),
        },
    };
    let resume = Resume {
        cursor: vec![text(random), text(random)],
        commit: any_point(random),
        ordinal: random.random(),
        serial: Some(Serial {
            change_lsn: Lsn(random.random()),
            rows: random.random(),
        })
        .filter(|_| random.random()),
    };
    let load = InitialLoad::Copying {
        ranges: vec![KeyRange {
            after: Some(vec![text(random)]),
            through: None,
        }],
        rows: random.random(),
        topic_ends: Some(vec![random.random()]),
    };
    let range = PinnedRange {
        to: any_point(random),
        resume: Some(resume).filter(|_| random.random()),
    };
    let stream = Stream {
        range: Some(range).filter(|_| random.random()),
        load: Some(load).filter(|_| random.random()),
        ..Stream::new(Mode::Net, origin, any_point(random))
    };
    Checkpoint {
        epoch: random.random(),
        stream: Some(stream),
        warnings: vec![text(random)],
        ..Checkpoint::default()
    }
}

#[test]
fn an_lsn_reads_back_in_both_notations_and_its_text_sorts_as_it_does() {
    for_each_case(|random| {
        let (lsn, other) = (Lsn(random.random()), Lsn(random.random()));
        assert_eq!(lsn.to_string().parse(), Ok(lsn));
        assert_eq!(format!("0x{}", hex::encode_upper(lsn.0)).parse(), Ok(lsn));
        assert_eq!(lsn.cmp(&other), lsn.text().cmp(&other.text()));
    });
}

#[test]
fn a_damaged_lsn_is_refused_or_read_as_exactly_its_digits() {
    for_each_case(|random| {
        let lsn = Lsn(random.random());
        let typed = damage_text(random, &lsn.to_string());
        if let Ok(read) = typed.parse::<Lsn>() {
            let digits = typed.trim().to_lowercase().replace(':', "");
            assert_eq!(hex::encode(read.0), digits.trim_start_matches("0x"));
        }
    });
}

#[test]
fn any_table_name_reads_back_as_printed_as_quoted_and_as_a_state_key() {
    for_each_case(|random| {
        let name = TableName::new(text(random), text(random));
        assert_eq!(name.to_string().parse().as_ref(), Ok(&name));
        assert_eq!(name.quoted().parse().as_ref(), Ok(&name));
        let key = StateKey::Checkpoint(name);
        assert_eq!(StateKey::parse(&key.to_string()), Some(key));
    });
}

#[test]
fn any_text_is_refused_as_a_name_or_selects_the_table_that_it_names() {
    for_each_case(|random| {
        let name = TableName::new(text(random), text(random));
        for typed in [text(random), damage_text(random, &name.quoted())] {
            match typed.parse::<TablePattern>() {
                Ok(pattern) => {
                    let named = pattern.exact();
                    let selected = pattern.select(named.iter().chain([&name]));
                    assert!(named.is_none() || selected == Ok(named.iter().collect()));
                }
                Err(error) => assert!(error.message.contains(&typed), "{error}"),
            }
        }
    });
}

#[test]
fn a_checkpoint_reads_back_exactly_or_once_damaged_is_an_error() {
    for_each_case(|random| {
        let checkpoint = any_checkpoint(random);
        let stored = encode_state(&checkpoint);
        assert_eq!(decode_state(&stored).as_ref(), Ok(&checkpoint));
        let damaged = damage(random, stored, |random| random.random());
        // Swapping equal bytes, or adding a space outside the state, changes nothing.
        if let Ok(read) = decode_state::<Checkpoint>(&damaged) {
            assert_eq!(read, checkpoint);
        }
    });
}

#[test]
fn state_with_a_right_checksum_and_a_wrong_shape_is_no_fresh_start() {
    for state in ["null", "{}", "[]", "0", r#"{"epoch":1}"#] {
        let state: serde_json::Value = serde_json::from_str(state).expect("JSON");
        assert!(decode_state::<Checkpoint>(&encode_state(&state)).is_err());
    }
}
