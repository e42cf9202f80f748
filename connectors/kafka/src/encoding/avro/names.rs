//! Names that Avro accepts: `[A-Za-z_][A-Za-z0-9_]*`.

use std::collections::HashSet;

/// Any other ASCII character becomes `_`. A character outside ASCII becomes its code, because a
/// Chinese name would otherwise be nothing but underscores.
pub fn legal_name(name: &str) -> String {
    let mut legal = String::with_capacity(name.len());
    for unit in name.encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) if byte.is_ascii_alphanumeric() => legal.push(byte.into()),
            Some(_) => legal.push('_'),
            None => legal += &format!("_u{unit:04X}"),
        }
    }
    if !legal.starts_with(|c: char| !c.is_ascii_digit()) {
        legal.insert(0, '_');
    }
    legal
}

/// Where two columns would share a name, the first keeps it, so adding a column renames none.
pub fn field_names<'a>(columns: impl Iterator<Item = &'a str>, reserved: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = reserved.iter().map(ToString::to_string).collect();
    let unique = |column: &str| {
        let mut name = legal_name(column);
        while !taken.insert(name.clone()) {
            name += &format!("_{:08x}", crc32fast::hash(column.as_bytes()));
        }
        name
    };
    columns.map(unique).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_legal_distinct_and_never_change() {
        let columns = ["No_ 1", "No_$1", "1st", "é", "a", "A", "__status"];
        let expected = [
            "No__1",
            "No__1_85727e71",
            "_1st",
            "_u00E9",
            "a",
            "A",
            "__status_f67b63e2",
        ];
        assert_eq!(field_names(columns.into_iter(), &["__status"]), expected);
    }
}
