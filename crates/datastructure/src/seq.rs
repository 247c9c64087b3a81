use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A position in a changes feed. It can only be handed back to the server.
///
/// Two different tokens can mean one position, so there is neither equality nor order:
///
/// ```compile_fail
/// use datastructure::Seq;
/// assert!(Seq::start() == Seq::start());
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Seq(String);

impl Seq {
    /// A token as the server gave it.
    pub fn new(token: impl Into<String>) -> Self {
        Self(token.into())
    }

    /// The position before the first change.
    pub fn start() -> Self {
        Self::new("0")
    }

    /// Whatever position is the latest when the server reads the request.
    pub fn now() -> Self {
        Self::new("now")
    }

    /// The value for a `since` parameter.
    pub fn as_since(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Seq {
    /// CouchDB sends strings, but the protocol allows any JSON value.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(token) => Ok(Self(token)),
            Value::Null => Err(serde::de::Error::custom("a sequence cannot be null")),
            other => Ok(Self(other.to_string())),
        }
    }
}
