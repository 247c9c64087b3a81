//! The JSON of requests and responses.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

pub(crate) const HANDSHAKE: &str = r#"{"kind":"handshake","versionMajor":1,"versionMinor":0}"#;
pub(super) const VERSION: u64 = 1;

/// The members of every kind. A tagged enum could not hold raw values.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Envelope {
    pub kind: String,
    pub version_major: u64,
    pub request_id: String,
    pub method: String,
    pub args: Arguments,
    pub expects_response: Option<bool>,
    pub ok: bool,
    pub data: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
}

/// Many short arguments would take far more memory than their text, so there are at most this many.
const MAX_ARGUMENTS: usize = 16;

#[derive(Default)]
pub(super) struct Arguments(pub Vec<Box<RawValue>>);

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> serde::de::Visitor<'de> for Arguments {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "at most {MAX_ARGUMENTS} arguments")
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX_ARGUMENTS {
                return Err(serde::de::Error::invalid_length(MAX_ARGUMENTS + 1, &self));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

impl Envelope {
    pub fn outcome(self) -> Result<Option<Box<RawValue>>, String> {
        #[derive(Deserialize)]
        struct Failure {
            message: String,
        }
        if self.ok {
            return Ok(self.data);
        }
        let failure = self.error.and_then(|error| serde_json::from_str::<Failure>(error.get()).ok());
        Err(failure
            .map_or_else(|| "no reason was given".into(), |it| it.message.chars().take(1000).collect()))
    }
}

pub(super) fn request(id: &str, method: &str, args: &[&str]) -> String {
    format!(
        r#"{{"kind":"request","requestId":{},"method":{},"args":[{}]}}"#,
        json!(id),
        json!(method),
        args.join(",")
    )
}

pub(super) fn success(id: &str, data: Option<&RawValue>) -> String {
    let (label, data) = data.map_or(("", ""), |data| (r#","data":"#, data.get()));
    [r#"{"kind":"response","requestId":"#, &json!(id).to_string(), r#","ok":true"#, label, data, "}"].concat()
}

pub(super) fn failure(id: &str, message: &str) -> String {
    let error = json!({ "code": "REMOTE_ERROR", "message": message });
    format!(r#"{{"kind":"response","requestId":{},"ok":false,"error":{error}}}"#, json!(id))
}

pub(super) fn cancel(id: &str) -> String {
    format!(r#"{{"kind":"cancel","requestId":{}}}"#, json!(id))
}
