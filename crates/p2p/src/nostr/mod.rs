//! The part of Nostr (NIP-01) that signalling needs: short-lived events under a topic.

pub(crate) mod client;
pub(crate) mod relay;

use std::time::{SystemTime, UNIX_EPOCH};

use k256::schnorr::SigningKey;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::random;

/// In bytes. An offer takes about 2,000.
const MAX_MESSAGE: usize = 64 << 10;
/// The tag that holds the topic.
const TAG: &str = "x";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub name: String,
    pub kind: u32,
}

/// An event before it is signed.
#[derive(Clone)]
pub(crate) struct Note {
    pub topic: Topic,
    pub content: String,
}

/// What is read of an event. Signatures are not checked, since anybody may make up a key.
#[derive(Deserialize)]
struct Event {
    id: String,
    kind: u32,
    tags: Vec<Vec<String>>,
    content: String,
}

impl Event {
    fn topic(&self) -> Option<&str> {
        self.tags.iter().find_map(|tag| match tag.as_slice() {
            [name, topic, ..] if name == TAG => Some(topic.as_str()),
            _ => None,
        })
    }
}

/// A throw-away key, which relays insist on.
struct Signer(SigningKey);

impl Signer {
    fn new() -> Self {
        loop {
            if let Ok(key) = SigningKey::from_slice(&random::bytes::<32>()) {
                return Self(key);
            }
        }
    }

    /// The message that publishes `note`.
    fn publish(&self, Note { topic, content }: &Note, time: u64) -> Option<String> {
        let key = hex::encode(self.0.verifying_key().to_bytes());
        let id = event_id(&key, time, topic, content);
        let signature = self.0.sign_raw(&id, &random::bytes()).ok()?;
        let event = json!({
            "kind": topic.kind, "tags": [[TAG, topic.name]], "created_at": time, "content": content,
            "pubkey": key, "id": hex::encode(id), "sig": hex::encode(signature.to_bytes()),
        });
        Some(json!(["EVENT", event]).to_string())
    }
}

fn event_id(key: &str, time: u64, topic: &Topic, content: &str) -> Vec<u8> {
    let signed = json!([0, key, time, topic.kind, [[TAG, topic.name]], content]);
    digest(&SHA256, signed.to_string().as_bytes()).as_ref().to_vec()
}

/// A message's verb, and what follows it.
fn parse(message: &str) -> Option<(String, Vec<&RawValue>)> {
    let mut items: Vec<&RawValue> = serde_json::from_str(message).ok()?;
    let verb = read(items.first()?)?;
    items.remove(0);
    Some((verb, items))
}

fn read<'a, T: Deserialize<'a>>(item: &'a RawValue) -> Option<T> {
    serde_json::from_str(item.get()).ok()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn socket_limits() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(4 << 10)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * MAX_MESSAGE)
        .max_message_size(Some(MAX_MESSAGE))
        .max_frame_size(Some(MAX_MESSAGE))
}

#[cfg(test)]
mod tests {
    use k256::schnorr::{Signature, VerifyingKey};
    use serde_json::Value;

    use super::*;

    fn assert_valid(message: &str) {
        let event = &serde_json::from_str::<Value>(message).unwrap()[1];
        let text = |name: &str| event[name].as_str().unwrap();
        let read: Event = serde_json::from_value(event.clone()).unwrap();
        let topic = Topic { name: read.topic().unwrap().to_owned(), kind: read.kind };
        let id = event_id(text("pubkey"), event["created_at"].as_u64().unwrap(), &topic, &read.content);
        assert_eq!(hex::encode(&id), read.id);
        let key = VerifyingKey::from_slice(&hex::decode(text("pubkey")).unwrap()).unwrap();
        key.verify_raw(&id, &Signature::from_slice(&hex::decode(text("sig")).unwrap()).unwrap()).unwrap();
    }

    #[test]
    fn our_events_pass_the_check_that_official_ones_pass() {
        let vectors = crate::vectors();
        let events = vectors["relay"].as_array().unwrap().iter().filter(|line| line["what"].is_string());
        assert_eq!(events.map(|line| assert_valid(line["text"].as_str().unwrap())).count(), 10);
        assert_valid(vectors["announcement_0_26"].as_str().unwrap());

        let note =
            Note { topic: Topic { name: "topic".into(), kind: 20_001 }, content: "{\"a\":\"é\"}".into() };
        assert_valid(&Signer::new().publish(&note, 1_799_093_109).unwrap());
    }
}
