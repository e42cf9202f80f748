//! Result columns: TYPE_INFO, and values in the form that it announces.
//!
//! Invariant: [`put_value`] frames a value exactly as [`put_type_info`] said it would. Columns that
//! cannot be NULL use the fixed-length types, as on a real server.

use super::{FIXED_TYPES, code, fixed_code};
use crate::types::temporal::{self, DATETIME_DAY, DAY, Moment};
use crate::types::{
    Collation, Payload, Size, TextType, Type, Value, decimal_width, guid, number, text, time_width,
    variant,
};

const CHUNK: usize = 8000;

pub fn put_short_text(out: &mut Vec<u8>, value: &str) {
    out.push(text::units(value).count() as u8);
    text::put_utf16le(value, out);
}

pub fn put_long_text(out: &mut Vec<u8>, value: &str) {
    out.extend((text::units(value).count() as u16).to_le_bytes());
    text::put_utf16le(value, out);
}

fn nullable_code(ty: Type) -> Option<u8> {
    FIXED_TYPES
        .iter()
        .find(|(fixed, _)| *fixed == ty)
        .map(|(_, code)| *code)
}

/// How a column's values are delimited.
#[derive(Clone, Copy)]
pub enum Framing {
    Fixed,
    /// After a length of this many bytes.
    Counted(usize),
    Chunked,
    TextPointer,
}

pub fn put_type_info(out: &mut Vec<u8>, ty: Type, nullable: bool) -> Framing {
    let ty = match ty {
        Type::Null => Type::Int,
        // What a client gets that has not asked for the type at login.
        Type::Json => {
            let collation =
                Collation::named("Latin1_General_100_BIN2_UTF8").expect("a listed family");
            Type::Text(TextType {
                unicode: false,
                size: Size::Max,
                collation,
            })
        }
        other => other,
    };
    let facts = ty.facts();
    if let Some(code) = nullable_code(ty) {
        if nullable {
            out.extend([code, facts.max_length as u8]);
            return Framing::Counted(1);
        }
        out.push(fixed_code(ty));
        return Framing::Fixed;
    }
    // The other types go by their system type id.
    out.push(if ty == Type::RowVersion {
        code::BINARY
    } else {
        facts.system_id as u8
    });
    let framing = match ty {
        Type::Guid => {
            out.push(16);
            Framing::Counted(1)
        }
        Type::Date => Framing::Counted(1),
        Type::Time(scale) | Type::DateTime2(scale) | Type::DateTimeOffset(scale) => {
            out.push(scale);
            Framing::Counted(1)
        }
        Type::Decimal {
            precision, scale, ..
        } => {
            out.extend([17, precision, scale]);
            Framing::Counted(1)
        }
        Type::Xml => {
            out.push(0);
            Framing::Chunked
        }
        Type::Variant => {
            out.extend(8009_u32.to_le_bytes());
            Framing::Counted(4)
        }
        _ if ty.size() == Some(Size::Legacy) => {
            out.extend(
                (i32::MAX - i32::from(facts.system_id == i64::from(code::NTEXT))).to_le_bytes(),
            );
            Framing::TextPointer
        }
        _ => {
            out.extend((facts.max_length as u16).to_le_bytes());
            if facts.max_length < 0 || ty.is_clr() {
                Framing::Chunked
            } else {
                Framing::Counted(2)
            }
        }
    };
    if let Some(collation) = ty.collation() {
        out.extend(collation.wire());
    }
    if ty.is_clr() {
        let class = match ty {
            Type::HierarchyId => "SqlHierarchyId",
            Type::Geometry => "SqlGeometry",
            _ => "SqlGeography",
        };
        for name in ["master", "sys", facts.name] {
            put_short_text(out, name);
        }
        put_long_text(
            out,
            &format!(
                "Microsoft.SqlServer.Types.{class}, Microsoft.SqlServer.Types, Version=11.0.0.0, Culture=neutral, PublicKeyToken=89845dcd8080cc91"
            ),
        );
    }
    framing
}

pub fn put_value(out: &mut Vec<u8>, value: &Value, ty: Type, framing: Framing) {
    match (framing, value) {
        (Framing::Counted(2), Value::Null) => out.extend([0xFF; 2]),
        (Framing::Counted(width), Value::Null) => out.extend(&[0; 4][..width]),
        (Framing::Chunked, Value::Null) => out.extend([0xFF; 8]),
        (Framing::TextPointer, Value::Null) => out.push(0),
        (Framing::Fixed, _) => put_bare(out, value, ty),
        (Framing::Counted(width), _) => put_counted(out, value, ty, width),
        (Framing::TextPointer, _) => {
            // A 16-byte pointer and an 8-byte timestamp, which clients skip.
            out.push(16);
            out.extend(b"dummy textptr\0\0\0dummyTS\0");
            put_counted(out, value, ty, 4);
        }
        (Framing::Chunked, _) => {
            let mut bytes = Vec::new();
            put_bare(&mut bytes, value, ty);
            let unknown_length = u64::MAX - 1;
            out.extend(
                if ty == Type::Xml {
                    unknown_length
                } else {
                    bytes.len() as u64
                }
                .to_le_bytes(),
            );
            for chunk in bytes.chunks(CHUNK) {
                out.extend((chunk.len() as u32).to_le_bytes());
                out.extend_from_slice(chunk);
            }
            out.extend([0; 4]);
        }
    }
}

fn put_counted(out: &mut Vec<u8>, value: &Value, ty: Type, width: usize) {
    let start = out.len();
    out.extend_from_slice(&[0; 4][..width]);
    put_bare(out, value, ty);
    let length = out.len() - start - width;
    out[start..start + width].copy_from_slice(&length.to_le_bytes()[..width]);
}

fn put_bare(out: &mut Vec<u8>, value: &Value, ty: Type) {
    let mut put = |number: i64, width: usize| out.extend_from_slice(&number.to_le_bytes()[..width]);
    match ty {
        Type::Bit | Type::TinyInt => put(value.int(), 1),
        Type::SmallInt => put(value.int(), 2),
        Type::Int | Type::Null | Type::SmallMoney => put(value.int(), 4),
        Type::BigInt => put(value.int(), 8),
        Type::Money => put(value.int().rotate_left(32), 8),
        Type::Real => out.extend((value.real() as f32).to_le_bytes()),
        Type::Float => out.extend(value.real().to_le_bytes()),
        Type::Decimal { precision, .. } => {
            let units = number::decimal_units(value.bytes());
            out.push((units >= 0).into());
            out.extend_from_slice(
                &units.unsigned_abs().to_le_bytes()[..decimal_width(precision) - 1],
            );
        }
        Type::SmallDateTime => {
            put(value.int() / 1440, 2);
            put(value.int() % 1440, 2);
        }
        Type::DateTime => {
            put(value.int().div_euclid(DATETIME_DAY), 4);
            put(value.int().rem_euclid(DATETIME_DAY), 4);
        }
        Type::Date => put(value.int(), 3),
        Type::Time(scale) | Type::DateTime2(scale) | Type::DateTimeOffset(scale) => {
            let moment = Moment::of(value, ty);
            put(
                moment.utc() % DAY / temporal::tick_unit(scale),
                time_width(scale),
            );
            if ty != Type::Time(scale) {
                put(moment.utc() / DAY, 3);
            }
            if ty == Type::DateTimeOffset(scale) {
                put(moment.offset.into(), 2);
            }
        }
        Type::Guid => out.extend(guid::to_wire(value.bytes())),
        Type::Text(narrow) if !narrow.unicode => out.extend_from_slice(&narrow.encode(value.str())),
        Type::Text(_) | Type::Xml => text::put_utf16le(value.str(), out),
        Type::Json => out.extend_from_slice(value.str().as_bytes()),
        Type::Variant => put_variant(out, value),
        Type::Binary(_)
        | Type::RowVersion
        | Type::HierarchyId
        | Type::Geometry
        | Type::Geography => out.extend_from_slice(value.bytes()),
    }
}

fn put_variant(out: &mut Vec<u8>, value: &Value) {
    let (value, base) = variant::unwrap(value);
    let length = (base.facts().max_length as u16).to_le_bytes();
    let properties = match base {
        Type::Decimal {
            precision, scale, ..
        } => vec![precision, scale],
        Type::Time(scale) | Type::DateTime2(scale) | Type::DateTimeOffset(scale) => vec![scale],
        Type::Text(text) => [&text.collation.wire()[..], &length].concat(),
        Type::Binary(_) => length.into(),
        _ => Vec::new(),
    };
    out.extend([fixed_code(base), properties.len() as u8]);
    out.extend(properties);
    put_bare(out, &value, base);
}
