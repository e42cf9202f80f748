//! Rows in COPY's text format, which the server reads into any type.

use std::io::Write;

use rowtide_core::Value;

use crate::capacity::Capacity;
use crate::column::Binding;

/// Marks a geometry type that an SRID follows.
const EWKB_SRID: u32 = 0x2000_0000;

/// Each value is followed by a tab, for the caller to end the row with a value of its own or to
/// replace the last tab.
pub fn write_values(out: &mut Vec<u8>, columns: &[&Binding], row: &[Value]) {
    for binding in columns {
        // Writing to a vector cannot fail.
        let _ = write_value(out, binding, &row[binding.index]);
        out.push(b'\t');
    }
}

pub fn write_text(out: &mut Vec<u8>, text: &str) {
    if text.bytes().all(|byte| byte >= b' ' && byte != b'\\') {
        return out.extend(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            _ => out.push(byte),
        }
    }
}

fn write_value(out: &mut Vec<u8>, binding: &Binding, value: &Value) -> std::io::Result<()> {
    let bytea = |out: &mut Vec<u8>, bytes: &[u8]| write!(out, "\\\\x{}", hex::encode(bytes));
    match (value, binding.column.capacity) {
        (Value::Null | Value::Unavailable, _) => out.write_all(b"\\N"),
        (Value::Bool(value), _) => out.write_all(if *value { b"1" } else { b"0" }),
        (Value::Int(value), _) => write!(out, "{value}"),
        (Value::Long(value), _) => write!(out, "{value}"),
        (Value::Float(value), Capacity::Double) => write!(out, "{:e}", f64::from(*value)),
        (Value::Float(value), Capacity::Float) => write!(out, "{value:e}"),
        (Value::Double(value), Capacity::Double) => write!(out, "{value:e}"),
        (Value::Bytes(bytes), _) => bytea(out, bytes),
        (Value::Spatial { wkb, srid }, _) => bytea(out, &extended(wkb, *srid)),
        (Value::Text(text), Capacity::AnyBytes) => bytea(out, text.as_bytes()),
        (Value::Text(text), _) => {
            write_text(out, text);
            Ok(())
        }
        _ => {
            value.write_text(binding.field.kind, out);
            Ok(())
        }
    }
}

/// Adds the SRID to WKB, which gives the EWKB that PostGIS reads.
fn extended(wkb: &[u8], srid: i32) -> Vec<u8> {
    let Some((&[order, a, b, c, d], body)) = wkb.split_first_chunk() else {
        return wkb.to_vec();
    };
    let (kind, srid) = match order {
        0 => (
            (u32::from_be_bytes([a, b, c, d]) | EWKB_SRID).to_be_bytes(),
            srid.to_be_bytes(),
        ),
        _ => (
            (u32::from_le_bytes([a, b, c, d]) | EWKB_SRID).to_le_bytes(),
            srid.to_le_bytes(),
        ),
    };
    [&[order][..], &kind, &srid, body].concat()
}
