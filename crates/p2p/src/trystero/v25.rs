//! The signalling and the handshake of 0.25 and 0.26.
//!
//! Here we only ever answer. Official peers then speak first, which shows their framing, and nothing sealed with this
//! unstretched key goes to a stranger. Our own peers meet under 0.27.

use std::sync::Arc;

use aes_gcm::aead::consts::{U12, U16};
use aes_gcm::aead::{Aead, KeyInit};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, Key};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::shared::Shared;
use super::{Framing, Handshake, Meeting, Part, Role, Signalling, Step, Violation, sha256};
use crate::nostr::Topic;
use crate::{RoomOptions, random};

/// The smaller id offers, and no random id is larger than one that begins so.
const ID_PREFIX: &str = "zzzzzzzz";

pub(crate) fn new_id() -> String {
    ID_PREFIX.to_owned() + &random::id(12)
}

pub(crate) struct Room {
    id: String,
    root: String,
    token: String,
    /// The password, the app id and the room, from which the key and the proofs are made.
    secret: SecretString,
}

impl Room {
    pub fn new(RoomOptions { app_id, room, passphrase, .. }: &RoomOptions, id: String) -> Self {
        let password = codec::room_password(passphrase);
        Self {
            id,
            root: format!("Trystero@{app_id}@{room}"),
            token: hex::encode(sha256(&format!("Trystero:{app_id}:{room}"))),
            secret: format!("{}:{app_id}:{room}", password.expose_secret()).into(),
        }
    }

    fn key(&self) -> Key<Aes256> {
        Key::<Aes256>::clone_from_slice(sha256(self.secret.expose_secret()).as_ref())
    }

    fn proof(&self, challenge: &str) -> String {
        hex::encode(sha256(&format!("{challenge}:{}", self.secret.expose_secret())))
    }
}

impl Signalling for Room {
    fn own_id(&self) -> &str {
        &self.id
    }

    fn topic(&self, peer: Option<&str>) -> Topic {
        let path = peer.map_or_else(|| self.root.clone(), |peer| format!("{}@{peer}", self.root));
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, path.as_bytes());
        let digits = hash
            .as_ref()
            .iter()
            .flat_map(|byte| (*byte >= 36).then_some(byte / 36).into_iter().chain([byte % 36]));
        let name: String = digits.filter_map(|digit| char::from_digit(digit.into(), 36)).collect();
        Topic { kind: 20_000 + name.bytes().map(u32::from).sum::<u32>() % 10_000, name }
    }

    fn role(&self, peer: &str) -> Option<Role> {
        (peer < ID_PREFIX).then_some(Role::Answerer)
    }

    fn resists_guessing(&self) -> bool {
        false
    }

    fn seal(&self, _: Part, _: &str, text: &str) -> String {
        let iv = random::bytes::<16>();
        let sealed = AesGcm::<Aes256, U16>::new(&self.key()).encrypt(&iv.into(), text.as_bytes());
        let sealed = sealed.expect("a signal is far shorter than the cipher's limit");
        format!("{}${}", iv.map(|byte| byte.to_string()).join(","), BASE64_STANDARD.encode(sealed))
    }

    fn open(&self, _: Part, _: &str, _: &str, sealed: &str) -> Option<String> {
        let (iv, sealed) = sealed.split_once('$')?;
        let iv: Vec<u8> = iv.split(',').map(|byte| byte.parse().ok()).collect::<Option<_>>()?;
        let sealed = BASE64_STANDARD.decode(sealed).ok()?;
        let text = match iv.len() {
            12 => AesGcm::<Aes256, U12>::new(&self.key()).decrypt(iv[..].into(), &sealed[..]),
            16 => AesGcm::<Aes256, U16>::new(&self.key()).decrypt(iv[..].into(), &sealed[..]),
            _ => return None,
        };
        String::from_utf8(text.ok()?).ok()
    }

    fn meet(self: Arc<Self>, _: Meeting) -> (Box<dyn Framing>, Box<dyn Handshake>) {
        (Box::new(Shared::new(&self.token)), Box::new(Challenged(self)))
    }
}

/// The offerer asks for a proof of the password. Its own proof was its sealed offer.
struct Challenged(Arc<Room>);

impl Handshake for Challenged {
    fn hear(&mut self, body: &[u8]) -> Result<Step, Violation> {
        #[derive(Deserialize)]
        struct Challenge {
            c: String,
        }
        let Challenge { c } = serde_json::from_slice(body).map_err(|_| Violation("it sent no challenge"))?;
        let reply = format!(r#"{{"__trystero_pw":"response","h":"{}"}}"#, self.0.proof(&c));
        Ok(Step { reply: Some(reply), has_passed: true })
    }
}

#[cfg(test)]
pub(crate) mod tests;
