//! The payload of a QR code: the values of the settings in a fixed order, each with a tag and a length.

use std::sync::LazyLock;

use datastructure::Fields;
use serde_json::Value;

use crate::text::{base36, signed_base36, utf16_len};

/// The setting at each position, with the plug-in's default for it. Null stands for `undefined`.
pub(super) static POSITIONS: LazyLock<Vec<(String, Value)>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("qr_positions.json")).expect("the table is a list of pairs")
});

/// Real settings nest three deep.
const MAX_DEPTH: usize = 16;

// Each is the first of five tags. A tag's rank among them is the number of digits in the length.
const STRING: u8 = b'V';
const INTEGER: u8 = b'A';
const DECIMAL: u8 = b'a';
const NESTED: u8 = b'v';

/// Every position is filled, because the plug-in takes a gap for `undefined` and not for the default.
pub(super) fn encode(settings: &Fields) -> Option<String> {
    POSITIONS.iter().map(|(key, default)| encode_value(settings.get(key).unwrap_or(default))).collect()
}

fn encode_value(value: &Value) -> Option<String> {
    let (first_tag, payload) = match value {
        Value::Null => return Some("u".into()),
        Value::Bool(flag) => return Some(if *flag { "t" } else { "f" }.into()),
        Value::String(text) => (STRING, text.clone()),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| (DECIMAL, number.to_string()), |whole| (INTEGER, signed_base36(whole))),
        Value::Array(_) | Value::Object(_) => (NESTED, value.to_string()),
    };
    let length = base36(utf16_len(&payload) as u64);
    let tag = char::from(first_tag + length.len() as u8 - 1);
    (length.len() <= 5).then(|| format!("{tag}{length}{payload}"))
}

pub(super) fn decode(payload: &str) -> Option<Fields> {
    let values = decode_list(&payload.encode_utf16().collect::<Vec<_>>(), 0)?;
    let settings = POSITIONS.iter().zip(values).filter(|(_, value)| !value.is_null());
    Some(settings.map(|((key, _), value)| (key.clone(), value)).collect())
}

fn decode_list(mut units: &[u16], depth: usize) -> Option<Vec<Value>> {
    if depth > MAX_DEPTH {
        return None;
    }
    let text = |units: &[u16]| String::from_utf16(units).ok();
    let mut values = Vec::new();
    while let Some(&tag) = units.split_off_first() {
        let tag = u8::try_from(tag).ok()?;
        values.push(match tag {
            b'u' | b'n' => Value::Null,
            b'f' | b't' => Value::Bool(tag == b't'),
            _ => {
                let first = [STRING, INTEGER, DECIMAL, NESTED]
                    .into_iter()
                    .find(|&first| (first..first + 5).contains(&tag))?;
                let digits = text(units.split_off(..=usize::from(tag - first))?)?;
                let payload = units.split_off(..usize::from_str_radix(&digits, 36).ok()?)?;
                match first {
                    STRING => text(payload)?.into(),
                    INTEGER => i64::from_str_radix(&text(payload)?, 36).ok()?.into(),
                    DECIMAL => text(payload)?.parse::<f64>().ok()?.into(),
                    _ => decode_nested(payload, depth + 1)?,
                }
            }
        });
    }
    Some(values)
}

fn decode_nested(payload: &[u16], depth: usize) -> Option<Value> {
    let (&mark, list) = payload.split_first()?;
    match u8::try_from(mark) {
        Ok(b'_') => decode_list(list, depth).map(Value::Array),
        Ok(b'^') => decode_list(list, depth)?
            .chunks(2)
            .map(|pair| Some((pair[0].as_str()?.to_owned(), pair.get(1)?.clone())))
            .collect::<Option<Fields>>()
            .map(Value::Object),
        _ => serde_json::from_str(&String::from_utf16(payload).ok()?).ok(),
    }
}
