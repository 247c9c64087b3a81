//! The signalling of 0.27. Its key is stretched, and a sealed signal is bound to its sender and its offer.

use std::num::NonZeroU32;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, pbkdf2};
use secrecy::ExposeSecret;
use serde_json::json;

use super::identity::{Identity, Introduction};
use super::transfers::Transfers;
use super::{Framing, Handshake, Meeting, Part, Role, Signalling, sha256};
use crate::nostr::Topic;
use crate::{RoomOptions, random};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
const FRAME_VERSION: u8 = 3;

pub(super) struct Room {
    pub app_id: String,
    pub name: String,
    pub identity: Identity,
    key: LessSafeKey,
}

impl Room {
    pub fn new(RoomOptions { app_id, room, passphrase, .. }: &RoomOptions) -> Self {
        let salt = sha256(&json!(["trystero:pbkdf2-master:v3", app_id, room]).to_string());
        let (password, mut master) = (codec::room_password(passphrase), [0; 32]);
        let password = password.expose_secret().as_bytes();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt.as_ref(), password, &mut master);
        let master = hkdf::Salt::new(hkdf::HKDF_SHA256, &[0; 32]).extract(&master);
        let key = master.expand(&[b"trystero:room-aes:v3"], &AES_256_GCM).expect("a key is one block long");
        let key = LessSafeKey::new(UnboundKey::from(key));
        Self { app_id: app_id.clone(), name: room.clone(), identity: Identity::new(), key }
    }
}

impl Signalling for Room {
    fn own_id(&self) -> &str {
        &self.identity.peer_id
    }

    fn topic(&self, peer: Option<&str>) -> Topic {
        let root = json!(["Trystero", self.app_id, self.name]).to_string();
        let name = BASE64.encode(sha256(&peer.map(|peer| json!([root, peer]).to_string()).unwrap_or(root)));
        let fnv = name
            .bytes()
            .fold(0x811C_9DC5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        Topic { kind: 20_000 + fnv % 10_000, name }
    }

    fn role(&self, peer: &str) -> Option<Role> {
        (peer != self.own_id()).then(|| if self.own_id() < peer { Role::Offerer } else { Role::Answerer })
    }

    fn resists_guessing(&self) -> bool {
        true
    }

    fn seal(&self, part: Part, offer_id: &str, text: &str) -> String {
        let (iv, mut sealed) = (random::bytes(), text.as_bytes().to_vec());
        self.key
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(iv),
                context(part, self.own_id(), offer_id),
                &mut sealed,
            )
            .expect("a signal is far shorter than the cipher's limit");
        BASE64.encode([&iv[..], &sealed].concat())
    }

    fn open(&self, part: Part, peer: &str, offer_id: &str, sealed: &str) -> Option<String> {
        let mut bytes = BASE64.decode(sealed).ok()?;
        let (iv, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let text =
            self.key.open_in_place(Nonce::assume_unique_for_key(*iv), context(part, peer, offer_id), sealed);
        String::from_utf8(text.ok()?.to_vec()).ok()
    }

    fn meet(self: Arc<Self>, meeting: Meeting) -> (Box<dyn Framing>, Box<dyn Handshake>) {
        (Box::new(Transfers::new(FRAME_VERSION)), Box::new(Introduction::new(self, meeting)))
    }
}

fn context(part: Part, sender: &str, offer_id: &str) -> Aad<String> {
    let part = match part {
        Part::Offer => "offer",
        Part::Answer => "answer",
        Part::Candidate => "candidate",
    };
    Aad::from(format!("{part}|{sender}|{offer_id}"))
}
