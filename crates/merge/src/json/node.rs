use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Declined, MAX_DEPTH};

/// A JSON value with the text that spells it. Two are equal if they mean the same.
pub(super) struct Node<'a> {
    pub(super) text: &'a str,
    pub(super) value: Value<'a>,
}

pub(super) enum Value<'a> {
    Object(IndexMap<String, Node<'a>>),
    Array(Vec<Node<'a>>),
    Scalar,
}

impl<'a> Node<'a> {
    pub(super) fn parse(document: &'a str) -> Result<Self, Declined> {
        let root = serde_json::from_str(document.strip_prefix('\u{FEFF}').unwrap_or(document));
        Self::from_raw(root.map_err(|_| Declined::InvalidJson)?, 0)
    }

    fn from_raw(raw: &'a RawValue, depth: usize) -> Result<Self, Declined> {
        if depth > MAX_DEPTH {
            return Err(Declined::TooDeep);
        }
        let text = raw.get();
        let child = |raw| Self::from_raw(raw, depth + 1);
        let value = if text.starts_with('{') {
            let members = serde_json::Deserializer::from_str(text).deserialize_map(UniqueKeys);
            let members = members.map_err(|_| Declined::InvalidJson)?.into_iter();
            Value::Object(members.map(|(key, raw)| Ok((key, child(raw)?))).collect::<Result<_, _>>()?)
        } else if text.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| Declined::InvalidJson)?;
            Value::Array(items.into_iter().map(child).collect::<Result<_, _>>()?)
        } else {
            Value::Scalar
        };
        Ok(Self { text, value })
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Object(members) => members.get(key),
            _ => None,
        }
    }

    pub(super) fn items(&self) -> &[Self] {
        match &self.value {
            Value::Array(items) => items,
            _ => &[],
        }
    }

    /// The text before and after this node in `outer`, from which it was parsed.
    pub(super) fn surroundings<'o>(&self, outer: &'o str) -> (&'o str, &'o str) {
        let start = self.text.as_ptr().addr() - outer.as_ptr().addr();
        (&outer[..start], &outer[start + self.text.len()..])
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
            || match (&self.value, &other.value) {
                (Value::Object(ours), Value::Object(theirs)) => ours == theirs,
                (Value::Array(ours), Value::Array(theirs)) => ours == theirs,
                (Value::Scalar, Value::Scalar) => is_respelling(self.text, other.text),
                _ => false,
            }
    }
}

fn is_respelling(one: &str, other: &str) -> bool {
    let string = |text| serde_json::from_str::<String>(text).ok();
    // Longer numbers can differ by less than a double tells apart.
    let number = |text: &str| serde_json::from_str::<f64>(text).ok().filter(|_| text.len() <= 15);
    string(one).is_some_and(|one| Some(one) == string(other))
        || number(one).is_some_and(|one| Some(one) == number(other))
}

struct UniqueKeys;

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = IndexMap<String, &'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = IndexMap::new();
        while let Some((key, value)) = map.next_entry()? {
            if members.insert(key, value).is_some() {
                return Err(Error::custom("repeated key"));
            }
        }
        Ok(members)
    }
}
