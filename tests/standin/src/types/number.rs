//! Exact numbers as scaled integers, and numbers to and from text.

use super::{Payload, Type, Value};
use crate::error::{Result, SqlError};

/// `units` × 10^-`scale`.
#[derive(Clone, Copy, Debug)]
pub struct Exact {
    pub units: i128,
    pub scale: u8,
}

pub fn overflow(to: Type) -> SqlError {
    error!(
        8115,
        "Arithmetic overflow error converting expression to data type {}.",
        to.name()
    )
}

pub fn decimal_value(units: i128) -> Value {
    Value::Blob((units ^ i128::MIN).to_be_bytes().into())
}

pub fn decimal_units(bytes: &[u8]) -> i128 {
    i128::from_be_bytes(bytes.try_into().expect("a decimal has 16 bytes")) ^ i128::MIN
}

impl Exact {
    pub fn of(value: &Value, ty: Type) -> Self {
        let scale = ty.exact_digits().map_or(0, |(_, scale)| scale);
        let units = match value {
            Value::Blob(bytes) => decimal_units(bytes),
            other => other.int().into(),
        };
        Self { units, scale }
    }

    /// Parses `[+-]digits[.digits]`, rounding to at most `most_scale` decimals.
    pub fn parse(text: &str, most_scale: u8) -> Option<Self> {
        let text = text.trim_matches(' ');
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let all_digits = whole
            .bytes()
            .chain(fraction.bytes())
            .all(|b| b.is_ascii_digit());
        if !all_digits || whole.len() + fraction.len() == 0 {
            return None;
        }
        let (kept, dropped) = fraction.split_at(fraction.len().min(most_scale.into()));
        let units = format!("0{whole}{kept}").parse::<i128>().ok()? + i128::from(dropped >= "5");
        Some(Self {
            units: if text.starts_with('-') { -units } else { units },
            scale: kept.len() as u8,
        })
    }

    /// The units at another scale, rounding half away from zero.
    pub fn rescaled(self, scale: u8) -> Option<i128> {
        let factor = 10_i128.checked_pow(self.scale.abs_diff(scale).into())?;
        if scale >= self.scale {
            return self.units.checked_mul(factor);
        }
        let rounds_up = (self.units % factor).abs() >= factor / 2;
        Some(self.units / factor + self.units.signum() * i128::from(rounds_up))
    }

    pub fn to_float(self) -> f64 {
        format!("{}e-{}", self.units, self.scale)
            .parse()
            .expect("a valid float literal")
    }

    /// Stores the number as any number type. Integers drop the fraction.
    pub fn store(self, to: Type) -> Result<Value> {
        let Some((precision, scale)) = to.exact_digits() else {
            return store_float(self.to_float(), to);
        };
        let units = match to {
            Type::Bit => Some((self.units != 0).into()),
            _ if to.is_integer() => Some(self.units / 10_i128.pow(self.scale.into())),
            _ => self.rescaled(scale),
        };
        let units = units.ok_or_else(|| overflow(to))?;
        let fits = match to {
            Type::TinyInt => u8::try_from(units).is_ok(),
            Type::SmallInt => i16::try_from(units).is_ok(),
            Type::Int | Type::SmallMoney => i32::try_from(units).is_ok(),
            Type::BigInt | Type::Money => i64::try_from(units).is_ok(),
            _ => units.unsigned_abs() < 10_u128.pow(precision.into()),
        };
        match to {
            _ if !fits => Err(overflow(to)),
            Type::Decimal { .. } => Ok(decimal_value(units)),
            _ => Ok(Value::Integer(units as i64)),
        }
    }
}

impl std::fmt::Display for Exact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0width$}", self.units.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.units < 0 { "-" } else { "" };
        write!(
            f,
            "{sign}{whole}{}{fraction}",
            if scale > 0 { "." } else { "" }
        )
    }
}

/// Stores a float as any number type.
pub fn store_float(number: f64, to: Type) -> Result<Value> {
    let stored = match to {
        Type::Float => number,
        Type::Real => f64::from(number as f32),
        Type::Bit => return Ok((number != 0.0).into()),
        _ => {
            let scale = to.exact_digits().map_or(0, |(_, scale)| scale);
            let number = if to.is_integer() {
                number.trunc()
            } else {
                number
            };
            return Exact::parse(&number.to_string(), scale)
                .ok_or_else(|| overflow(to))?
                .store(to);
        }
    };
    if stored.is_finite() {
        Ok(Value::Real(stored))
    } else {
        Err(overflow(to))
    }
}

pub fn parse(text: &str, from: Type, to: Type) -> Result<Value> {
    let trimmed = text.trim_matches(' ');
    let refused = || {
        let (from, name) = (from.name(), to.name());
        match to {
            Type::Money | Type::SmallMoney => error!(235, "Cannot convert a char value to money."),
            _ if to.is_integer() && to != Type::BigInt => error!(
                245,
                "Conversion failed when converting the {from} value '{text}' to data type {name}."
            ),
            _ => error!(8114, "Error converting data type {from} to {name}."),
        }
    };
    match to {
        Type::Bit if trimmed.eq_ignore_ascii_case("true") => Ok(true.into()),
        Type::Bit if trimmed.eq_ignore_ascii_case("false") => Ok(false.into()),
        Type::Decimal { scale, .. } => Exact::parse(text, scale).ok_or_else(refused)?.store(to),
        _ if trimmed.is_empty() => store_float(0.0, to),
        Type::Real | Type::Float => store_float(
            trimmed
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite())
                .ok_or_else(refused)?,
            to,
        ),
        _ if to.is_integer() && text.contains('.') => Err(refused()),
        _ => Exact::parse(text, 4).ok_or_else(refused)?.store(to),
    }
}

pub fn format(value: &Value, from: Type, style: i64) -> Result<String> {
    Ok(match (from, style) {
        (Type::Real | Type::Float, 0) => six_digits(value.real()),
        (Type::Real | Type::Float, 1) => scientific(value.real(), 7),
        (Type::Real | Type::Float, 2 | 126) => scientific(value.real(), 15),
        (Type::Real | Type::Float, 3) => scientific(value.real(), 16),
        (Type::Money | Type::SmallMoney, 0) => {
            let units = Exact::of(value, from)
                .rescaled(2)
                .expect("fewer decimals always fit");
            Exact { units, scale: 2 }.to_string()
        }
        (Type::Money | Type::SmallMoney, 1) | (Type::Real | Type::Float, _) => {
            unsupported!("style {style} for {}", from.name())
        }
        _ => Exact::of(value, from).to_string(),
    })
}

fn scientific(number: f64, decimals: usize) -> String {
    let text = format!("{number:.decimals$e}");
    let (mantissa, exponent) = text.split_once('e').expect("scientific notation");
    format!(
        "{mantissa}e{:+04}",
        exponent.parse::<i32>().expect("an exponent")
    )
}

/// The default style, which loses all but six digits.
fn six_digits(number: f64) -> String {
    let text = scientific(number, 5);
    let rounded: f64 = text.parse().expect("a valid float literal");
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded.abs()) {
        return rounded.to_string();
    }
    let (mantissa, exponent) = text.split_once('e').expect("scientific notation");
    format!(
        "{}e{exponent}",
        mantissa.trim_end_matches('0').trim_end_matches('.')
    )
}
