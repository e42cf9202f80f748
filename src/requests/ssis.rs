//! Parses the state string of the SSIS CDC Control Task.
//!
//! Invariant: the position is never after a change that the package may not have processed. So the
//! end of a range that is still being processed (`CE`) is never used.

use rowtide_core::{Error, Lsn, Result};

/// Returns the LSN to continue after, or `None` if the package never finished its initial load.
pub fn position(state: &str) -> Result<Option<Lsn>> {
    let state = state.trim().to_ascii_uppercase();
    // The error text after `ER` comes last, and may contain what looks like another tag.
    let parts: Vec<_> = state
        .split('/')
        .map(str::trim)
        .take_while(|part| *part != "ER")
        .collect();
    let tagged = |tag: &str| {
        let value = parts
            .windows(2)
            .find(|pair| pair[0] == tag)
            .map(|pair| pair[1]);
        value.filter(|value| !value.is_empty()).map(lsn).transpose()
    };
    let load_start = || Ok(tagged("IR")?.map(Lsn::previous));
    let found = match parts.first().copied().unwrap_or("ERROR") {
        "" | "INITIAL" | "ILSTART" => return Ok(None),
        "ILEND" => load_start()?,
        "ILUPDATE" => tagged("CS")?.map_or_else(load_start, |lsn| Ok(Some(lsn)))?,
        "TFSTART" | "TFREDO" | "TFEND" => tagged("CS")?,
        "ERROR" => {
            return Err(Error::permanent(
                "SSIS recorded an error there, so its position cannot be trusted. Run the package \
                 to a clean end, or let rowtide load the table",
            ));
        }
        _ => None,
    };
    let unusable = || {
        Error::permanent(format!(
            "`{state}` is not an SSIS CDC state with a position"
        ))
    };
    found.map(Some).ok_or_else(unusable)
}

/// SSIS may leave leading zeros out.
fn lsn(text: &str) -> Result<Lsn> {
    let digits = text.strip_prefix("0X").filter(|digits| !digits.is_empty());
    let lsn = digits.and_then(|digits| format!("0x{digits:0>20}").parse().ok());
    lsn.ok_or_else(|| Error::permanent(format!("`{text}` in the SSIS state is not an LSN")))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const RUNNING: &str = "TFSTART/CS/0x0000002A000000100003/CE/0x0000002B000000200001/TS/2024-02-29T08:00:00.0000000/";

    fn after(state: &str) -> Option<String> {
        position(state).unwrap().map(|lsn| lsn.to_string())
    }

    #[test]
    fn a_running_or_repeated_range_continues_from_its_start() {
        for state in [
            RUNNING.to_owned(),
            RUNNING.replace("TFSTART", "TFREDO"),
            RUNNING.to_lowercase(),
        ] {
            assert_eq!(after(&state).unwrap(), "0000002a:00000010:0003");
        }
    }

    #[test]
    fn a_finished_load_continues_with_the_commit_that_it_began_at() {
        assert_eq!(
            after("ILEND/IR/0x2A000000100003/0x2B000000000000/").unwrap(),
            "0000002a:00000010:0002"
        );
        assert_eq!(
            after("ILUPDATE/IR/0x0A/0x0F/").unwrap(),
            "00000000:00000000:0009"
        );
        assert_eq!(
            after("ILUPDATE/IR/0x0A/0x0F/CS/0x0C/").unwrap(),
            "00000000:00000000:000c"
        );
    }

    #[test]
    fn an_unfinished_load_gives_no_position() {
        for state in [
            "",
            " ",
            "ILSTART/IR/0x0000002A000000100003//TS/2024-02-29T08:00:00.0000000/",
        ] {
            assert_eq!(after(state), None);
        }
    }

    #[test]
    fn errors_and_nonsense_are_refused() {
        for state in [
            "ERROR/CS/0x01/ER/failed/",
            "TFEND/ER/CS/0x01/",
            "TFEND/CS//",
            "TFEND/CS/0x/",
            "42",
        ] {
            assert!(position(state).is_err(), "{state}");
        }
    }

    #[test]
    fn no_damage_panics_or_leads_to_the_end_of_a_running_range() {
        let mut random = StdRng::seed_from_u64(1);
        let end = "0x0000002B000000200001".parse().unwrap();
        for _ in 0..5000 {
            let mut state: Vec<char> = RUNNING.chars().collect();
            let at = random.random_range(0..state.len());
            match random.random_range(0..3) {
                0 => state.truncate(at),
                1 => state[at] = random.random(),
                _ => state.insert(at, '/'),
            }
            let state = String::from_iter(state);
            assert_ne!(position(&state), Ok(Some(end)), "{state}");
        }
    }
}
