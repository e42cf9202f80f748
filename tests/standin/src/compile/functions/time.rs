//! Date and time functions.

use chrono::Datelike;

use crate::compile::{Compiler, Typed};
use crate::error::Result;
use crate::types::number::Exact;
use crate::types::temporal::{DAY, MINUTE, Moment, SECOND};
use crate::types::{Payload, Type};

#[derive(Clone, Copy)]
enum Part {
    Months(i64),
    /// A unit, and the next larger one.
    Ticks(i64, i64),
    Offset,
}

impl Part {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "year" | "yy" | "yyyy" => Part::Months(12),
            "month" | "mm" | "m" => Part::Months(1),
            "day" | "dd" | "d" => Part::Ticks(DAY, DAY),
            "hour" | "hh" => Part::Ticks(60 * MINUTE, DAY),
            "minute" | "mi" | "n" => Part::Ticks(MINUTE, 60 * MINUTE),
            "second" | "ss" | "s" => Part::Ticks(SECOND, MINUTE),
            "millisecond" | "ms" => Part::Ticks(SECOND / 1000, SECOND),
            "microsecond" | "mcs" => Part::Ticks(10, SECOND),
            "tzoffset" | "tz" => Part::Offset,
            _ => unsupported!("the date part '{name}'"),
        })
    }

    fn of(self, moment: Moment) -> i64 {
        match self {
            Part::Months(1) => moment.date().month().into(),
            Part::Months(_) => moment.date().year().into(),
            Part::Ticks(DAY, _) => moment.date().day().into(),
            Part::Ticks(unit, within) => moment.ticks % within / unit,
            Part::Offset => moment.offset.into(),
        }
    }

    /// How many of the part's boundaries lie before the moment.
    fn boundaries(self, moment: Moment) -> Option<i64> {
        let date = Moment::from_utc(moment.utc(), 0).date();
        match self {
            Part::Months(months) => {
                Some((i64::from(date.year()) * 12 + i64::from(date.month0())) / months)
            }
            Part::Ticks(unit, _) => Some(moment.utc() / unit),
            Part::Offset => None,
        }
    }

    fn add(self, count: i64, moment: Moment) -> Option<Moment> {
        match self {
            Part::Months(months) => moment.plus_months(count * months),
            Part::Ticks(unit, _) => Some(Moment {
                ticks: moment.ticks.checked_add(count.checked_mul(unit)?)?,
                ..moment
            }),
            Part::Offset => None,
        }
    }
}

impl Compiler<'_> {
    pub(super) fn clock_function(
        &mut self,
        name: &str,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let local = self.context.server.now();
        let utc = Moment::from_utc(local.utc(), 0);
        let (moment, ty) = match (name, arguments) {
            ("GETDATE", []) => (local, Type::DateTime),
            ("GETUTCDATE", []) => (utc, Type::DateTime),
            ("SYSDATETIME", []) => (local, Type::DateTime2(7)),
            ("SYSUTCDATETIME", []) => (utc, Type::DateTime2(7)),
            ("SYSDATETIMEOFFSET", []) => (local, Type::DateTimeOffset(7)),
            _ => return Ok(None),
        };
        Ok(Some(Typed::constant(moment.store(ty)?, ty).never_null()))
    }

    pub(super) fn date_part_function(
        &mut self,
        name: &str,
        part: &str,
        arguments: &[Typed],
    ) -> Result<Typed> {
        let (part, exact) = (Part::named(part)?, Type::DateTimeOffset(7));
        let temporal = |value: &Typed, otherwise| {
            if value.ty.is_temporal() {
                value.ty
            } else {
                otherwise
            }
        };
        match (name, arguments) {
            ("DATEPART", [value]) => {
                let ty = temporal(value, exact);
                if matches!(part, Part::Offset)
                    && !matches!(ty, Type::DateTime2(_) | Type::DateTimeOffset(_))
                {
                    bail!(
                        9810,
                        "The datepart tzoffset is not supported by date function datepart for data type {}.",
                        ty.name()
                    );
                }
                self.call(arguments, &[ty], Type::Int, move |values| {
                    Ok(part.of(Moment::of(&values[0], ty)).into())
                })
            }
            ("DATEADD", [_, value]) => {
                let ty = temporal(value, Type::DateTime);
                self.call(arguments, &[Type::Int, ty], ty, move |values| {
                    let sum = part
                        .add(values[0].int(), Moment::of(&values[1], ty))
                        .and_then(|sum| sum.store(ty).ok());
                    sum.ok_or_else(|| {
                        error!(
                            517,
                            "Adding a value to a '{}' column caused an overflow.",
                            ty.name()
                        )
                    })
                })
            }
            ("DATEDIFF" | "DATEDIFF_BIG", [_, _]) => {
                let ty = if name == "DATEDIFF" {
                    Type::Int
                } else {
                    Type::BigInt
                };
                self.call(arguments, &[exact; 2], ty, move |values| {
                    let count = |at: usize| part.boundaries(Moment::of(&values[at], exact));
                    let difference = count(0).zip(count(1)).and_then(|(start, end)| {
                        Exact {
                            units: (end - start).into(),
                            scale: 0,
                        }
                        .store(ty)
                        .ok()
                    });
                    difference.ok_or_else(|| {
                        error!(535, "The datediff function resulted in an overflow.")
                    })
                })
            }
            _ => bail!(
                174,
                "The {name} function requires another number of arguments."
            ),
        }
    }
}
