//! One value, in whichever type it came. A counter never passes through a float.

use std::borrow::Cow;

use gnmi_proto::typed_value::Value;
use serde_json::Value as Json;

pub enum Scalar<'a> {
    Number(u64),
    Text(Cow<'a, str>),
}

pub enum Content<'a> {
    Scalar(Scalar<'a>),
    Json(&'a [u8]),
}

/// A switch that sends a float has lost nothing only while it is a whole number below `exact`.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
fn whole(number: f64, exact: u64) -> Option<Scalar<'static>> {
    (number.fract() == 0.0 && (0.0..exact as f64).contains(&number)).then_some(Scalar::Number(number as u64))
}

impl<'a> Content<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        Some(Self::Scalar(match value {
            Value::UintVal(number) => Scalar::Number(*number),
            Value::IntVal(number) => Scalar::Number((*number).try_into().ok()?),
            Value::BoolVal(truth) => Scalar::of_truth(*truth),
            Value::StringVal(text) | Value::AsciiVal(text) | Value::BytesVal(text) => {
                Scalar::Text(String::from_utf8_lossy(text))
            }
            Value::DoubleVal(number) => whole(*number, 1 << f64::MANTISSA_DIGITS)?,
            Value::FloatVal(number) => whole((*number).into(), 1 << f32::MANTISSA_DIGITS)?,
            Value::DecimalVal(decimal) => {
                let (digits, unit) = (u64::try_from(decimal.digits).ok()?, 10u64.checked_pow(decimal.precision)?);
                digits.is_multiple_of(unit).then_some(Scalar::Number(digits / unit))?
            }
            Value::JsonVal(bytes) | Value::JsonIetfVal(bytes) => return Some(Self::Json(bytes)),
            Value::LeaflistVal(list) => return Self::of(ledger::only(&list.element)?.value.as_ref()?),
            // Their schema is the maker's own.
            Value::AnyVal(_) | Value::ProtoBytes(_) => return None,
        }))
    }
}

impl<'a> Scalar<'a> {
    pub fn of(json: &'a Json) -> Option<Self> {
        match json {
            Json::String(text) => Some(Self::Text(text.into())),
            Json::Number(number) => {
                number.as_u64().map(Self::Number).or_else(|| whole(number.as_f64()?, 1 << f64::MANTISSA_DIGITS))
            }
            _ => None,
        }
    }

    /// As a port's state, which some switches give so.
    pub fn of_truth(truth: bool) -> Self {
        Self::Text(if truth { "up" } else { "down" }.into())
    }

    pub fn is_true(&self) -> bool {
        ["UP", "TRUE"].contains(&self.word().as_str())
    }

    /// Without the quotes that some switches put inside a string.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(text).into(),
        }
    }

    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { self.text().trim().parse().ok() }
    }

    /// An identity or an enumeration's value, without its module.
    fn word(&self) -> String {
        self.text().rsplit(':').next().unwrap_or_default().trim().to_uppercase().replace('-', "_")
    }

    pub fn up(&self) -> Option<u64> {
        match self.word().as_str() {
            "UP" | "LINK_UP" => Some(1),
            "DOWN" | "LINK_DOWN" | "LOWER_LAYER_DOWN" | "NOT_PRESENT" | "DORMANT" | "TESTING" => Some(0),
            // SR OS
            "GHOST" | "FAILED" | "DIAGNOSING" => Some(0),
            _ => None,
        }
    }

    pub fn enabled(&self) -> Option<bool> {
        match self.word().as_str() {
            "UP" | "ENABLE" => Some(true),
            "DOWN" | "DISABLE" | "TESTING" => Some(false),
            _ => None,
        }
    }

    /// `SPEED_100GB`, `SPEED_2500MB`, `100G`, or EOS's `SPEED_1P6TB_8LANE` and `SPEED_HG_42GB`, in bits a second.
    pub fn speed(&self) -> Option<u64> {
        let word = self.word();
        let size = word.trim_start_matches("SPEED_").trim_start_matches("HG_").split('_').next()?.trim_end_matches('B');
        let units = [('M', 1_000_000), ('G', 1_000_000_000), ('T', 1_000_000_000_000)];
        let (number, unit) = units.into_iter().find_map(|(letter, unit)| Some((size.strip_suffix(letter)?, unit)))?;
        let (whole, tenths) = number.split_once(['P', '.']).unwrap_or((number, "0"));
        let tenths = tenths.parse::<u64>().ok().filter(|_| tenths.len() == 1)?;
        whole.parse::<u64>().ok()?.checked_mul(unit)?.checked_add(tenths * (unit / 10))
    }
}
