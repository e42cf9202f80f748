//! Rows in COPY's text format, which the server reads into any type.

use std::io::Write;

use rowtide_core::Value;

use crate::capacity::Capacity;
use crate::column::Binding;

/// Marks a geometry type that an SRID follows.
const EWKB_SRID: u32 = 0x2000_0000;

pub fn write_row(out: &mut Vec<u8>, columns: &[Binding], row: &[Value]) {
    for (i, (binding, value)) in columns.iter().zip(row).enumerate() {
        if i > 0 {
            out.push(b'\t');
        }
        // Writing to a vector cannot fail.
        let _ = write_value(out, binding, value);
    }
    out.push(b'\n');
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
        (Value::Text(text), _) if text.bytes().all(|byte| byte >= b' ' && byte != b'\\') => {
            out.write_all(text.as_bytes())
        }
        (Value::Text(text), _) => {
            for byte in text.bytes() {
                match byte {
                    b'\\' => out.extend(b"\\\\"),
                    b'\t' => out.extend(b"\\t"),
                    b'\n' => out.extend(b"\\n"),
                    b'\r' => out.extend(b"\\r"),
                    _ => out.push(byte),
                }
            }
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
