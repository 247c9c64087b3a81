//! The codec against what official peers wrote, and against itself.
#![allow(clippy::unwrap_used)]

mod documents;
mod hostile;
mod ids;
mod remotes;
mod settings;
mod splitter;

use codec::{Codec, Format, IdKey, Secrets};
use datastructure::{Fields, RemoteDoc};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const SALT: &str = "AQgPFh0kKzI5QEdOVVxjanF4f4aNlJuiqbC3vsXM09o=";

fn golden(file: &str) -> String {
    std::fs::read_to_string(format!("{}/../../tests/golden/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn vectors(name: &str) -> Value {
    serde_json::from_str(&golden(&format!("vectors/{name}.json"))).unwrap()
}

/// A list that a test walks, and that therefore must not be empty.
fn each(list: &Value) -> &[Value] {
    list.as_array().filter(|cases| !cases.is_empty()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn object(value: &Value) -> &Fields {
    value.as_object().unwrap()
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}

/// A codec for settings under their official names, with the salt under `pbkdf2salt` if it is not the usual one.
fn codec(settings: &Value) -> Codec {
    let secrets = Secrets {
        passphrase: settings["passphrase"].as_str().map(Into::into),
        id_key: settings["idDerivationKey"].as_str().and_then(|key| IdKey::from_hex(key).ok()),
    };
    let salt = settings["pbkdf2salt"].as_str().unwrap_or(SALT);
    Codec::new(Format::from_tweaks(object(settings)).unwrap(), secrets, Some(salt)).unwrap()
}

fn with(base: &Value, more: Value) -> Value {
    object(base).clone().into_iter().chain(object(&more).clone()).collect()
}

fn remote(document: &Value) -> RemoteDoc {
    serde_json::from_value(with(document, json!({"_rev": "1-a"}))).unwrap()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
