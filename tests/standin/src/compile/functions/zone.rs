//! Time zones and offsets.

use crate::compile::{Compiler, Typed};
use crate::error::Result;
use crate::types::temporal::Moment;
use crate::types::{Payload, TimeZone, Type, Value};

impl Compiler<'_> {
    pub(super) fn zone_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let server = &self.context.server;
        Ok(Some(match (name, arguments) {
            ("CURRENT_TIMEZONE_ID", []) if !server.release().precedes_2022() => {
                Typed::constant(server.clock.lock().zone_name(), self.sysname())
            }
            ("TODATETIMEOFFSET", [time, offset]) => self.with_offset(time, offset)?,
            _ => return Ok(None),
        }))
    }

    /// Labels a local time with an offset, and keeps its fractional digits.
    fn with_offset(&mut self, time: &Typed, offset: &Typed) -> Result<Typed> {
        let scale = if time.ty.is_temporal() {
            time.ty.facts().scale as u8
        } else {
            7
        };
        let (local, ty) = (Type::DateTime2(scale), Type::DateTimeOffset(scale));
        let given = offset.ty.collation().map_or(Type::Int, |_| self.sysname());
        self.call(
            &[time.clone(), offset.clone()],
            &[local, given],
            ty,
            move |values| {
                let Some(offset) = minutes(&values[1]) else {
                    bail!(
                        9812,
                        "The timezone provided to builtin function todatetimeoffset is invalid."
                    );
                };
                Moment {
                    offset,
                    ..Moment::of(&values[0], local)
                }
                .store(ty)
            },
        )
    }

    /// A time without an offset is taken to be in the zone already.
    pub(in crate::compile) fn at_time_zone(&mut self, time: Typed, zone: Typed) -> Result<Typed> {
        let from = time.ty;
        if !from.is_temporal() || matches!(from, Type::Date | Type::Time(_)) {
            bail!(
                8116,
                "Argument data type {} is invalid for argument 1 of AT TIME ZONE function.",
                from.name()
            );
        }
        let ty = Type::DateTimeOffset(from.facts().scale as u8);
        self.call(
            &[time, zone],
            &[from, self.long_text()],
            ty,
            move |values| {
                let (moment, zone) = (
                    Moment::of(&values[0], from),
                    TimeZone::named(values[1].str())?,
                );
                match from {
                    Type::DateTimeOffset(_) => zone.at_instant(moment.utc()).store(ty),
                    _ => zone.at_local(moment.ticks).store(ty),
                }
            },
        )
    }
}

/// An offset that is given in minutes, or as text such as `+02:00`.
fn minutes(offset: &Value) -> Option<i16> {
    match offset {
        Value::Integer(minutes @ -840..=840) => Some(*minutes as i16),
        Value::Text(text) if text.starts_with(['+', '-']) => {
            Moment::parse(&format!("00:00{text}"), Type::DateTimeOffset(0))
                .map(|moment| moment.offset)
        }
        _ => None,
    }
}
