//! Debezium's spelling of topics, schemas and fields. It counts characters as Java does.

use super::NameMode;
use crate::template::TOPIC_CHARS_MAX;

/// Each of the name's UTF-16 units, and its character if it is ASCII.
fn units(name: &str) -> impl Iterator<Item = (u16, Option<char>)> {
    let ascii = |unit| u8::try_from(unit).ok().filter(u8::is_ascii).map(char::from);
    name.encode_utf16().map(move |unit| (unit, ascii(unit)))
}

pub fn topic_name(name: &str) -> String {
    let is_legal = |c: &char| crate::is_topic_char(*c);
    let legal = units(name).map(|(_, c)| c.filter(is_legal).unwrap_or('_'));
    legal.take(TOPIC_CHARS_MAX).collect()
}

/// What precedes `.Key`, `.Value` and `.Envelope` in a schema's Connect name.
pub fn schema_prefix(topic: &str, mode: NameMode) -> String {
    match mode {
        NameMode::None => topic.to_owned(),
        _ => adjust(topic, mode, true),
    }
}

/// Debezium fails on an illegal field name that it is not told to adjust, so `None` adjusts too.
pub fn field_name(column: &str, mode: NameMode) -> String {
    adjust(column, mode, false)
}

/// Some Java releases of Avro accept any namespace. Other readers do not.
pub fn legal_namespace(prefix: &str) -> String {
    let parts = prefix.split('.').map(|part| match part {
        "" => "_".into(),
        _ => adjust(part, NameMode::Avro, false),
    });
    parts.collect::<Vec<_>>().join(".")
}

fn adjust(name: &str, mode: NameMode, keeps_dots: bool) -> String {
    let mut adjusted = String::new();
    for (at, (unit, c)) in units(name).enumerate() {
        let is_inner = |c: char| c.is_ascii_digit() || (keeps_dots && c == '.');
        match c {
            Some(c) if c.is_ascii_alphabetic() || (at > 0 && is_inner(c)) => adjusted.push(c),
            _ if mode == NameMode::AvroUnicode => {
                let padding = if unit <= 0xff { "00" } else { "" };
                adjusted += &format!("_u{padding}{unit:x}");
            }
            Some(digit @ '0'..='9') => adjusted.extend(['_', digit]),
            _ => adjusted.push('_'),
        }
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_adjusted_unit_by_unit() {
        assert_eq!(topic_name("a-b.dbo.Item$1 é😀"), "a-b.dbo.Item_1____");
        assert_eq!(field_name("1st No.", NameMode::None), "_1st_No_");
        assert_eq!(
            field_name("1a_王", NameMode::AvroUnicode),
            "_u0031a_u005f_u738b"
        );
        assert_eq!(schema_prefix("a-b.1c", NameMode::None), "a-b.1c");
        assert_eq!(schema_prefix("a-b.1c", NameMode::Avro), "a_b.1c");
        assert_eq!(legal_namespace("a-b.1c"), "a_b._1c");
    }
}
