//! The ids and the handshake of 0.27. An id is the hash of a P-256 key, and each side signs a transcript that names
//! both DTLS certificates. A peer has a second key for its user, who is as short-lived as the peer in LiveSync.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::v27::Room;
use super::{Handshake, Meeting, Role, Signalling, Step, Violation, sha256};
use crate::random::{self, BASE62};

const DRAWS: usize = 2048;
const UNPROVEN: Violation = Violation("it did not prove its identity");

/// We use one key for both the peer and its user.
pub(super) struct Identity {
    pub peer_id: String,
    /// Both coordinates in Base64, with a dot between them.
    public: String,
    key: EcdsaKeyPair,
}

impl Identity {
    /// The largest id of many, since the smaller id offers. The official CLI opens no channel on our offer: its WebRTC
    /// starts SCTP only as the offerer, and ours only as the DTLS client, which that one never lets it be. So the CLI
    /// fails to connect in one run of [`DRAWS`], and browsers always connect.
    pub fn new() -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let draw = || {
            let pair = EcdsaKeyPair::generate_pkcs8(algorithm, &random);
            pair.expect("the system has a source of randomness")
        };
        // The document ends with the public key, and parsing it would double the cost.
        let best = (0..DRAWS).map(|_| draw()).max_by_key(|pair| peer_id(&compact(pair.as_ref())));
        let key = EcdsaKeyPair::from_pkcs8(algorithm, best.unwrap_or_else(draw).as_ref(), &random);
        let key = key.expect("the key was just made");
        let public = compact(key.public_key().as_ref());
        Self { peer_id: peer_id(&public), public, key }
    }

    fn sign(&self, text: &str) -> String {
        // Trystero refuses a signature whose second number is above half of the curve's order, 7FFFFFFF8000….
        loop {
            let signature = self.key.sign(&SystemRandom::new(), text.as_bytes());
            let signature = signature.expect("the system has a source of randomness");
            if signature.as_ref()[32] < 0x7F {
                return BASE64.encode(signature);
            }
        }
    }
}

/// The point that `bytes` end with.
fn compact(bytes: &[u8]) -> String {
    let (x, y) = bytes[bytes.len() - 64..].split_at(32);
    format!("{}.{}", BASE64.encode(x), BASE64.encode(y))
}

fn peer_id(public: &str) -> String {
    last_digits(&format!("trystero:pid:v1:{public}"), 20)
}

fn user_id(public: &str) -> String {
    last_digits(&format!("trystero:uid:v1:{public}"), 22)
}

/// The end of the text's hash in base 62.
fn last_digits(text: &str, count: usize) -> String {
    let mut number = sha256(text).as_ref().to_vec();
    let mut divide = || {
        number.iter_mut().fold(0, |remainder, byte| {
            let value = remainder << 8 | usize::from(*byte);
            *byte = (value / 62) as u8;
            value % 62
        })
    };
    let digits: Vec<_> = (0..count).map(|_| char::from(BASE62[divide()])).collect();
    digits.into_iter().rev().collect()
}

fn verify(public: &str, text: &str, signature: &str) -> Option<()> {
    let (x, y) = public.split_once('.')?;
    let point = [vec![4], BASE64.decode(x).ok()?, BASE64.decode(y).ok()?].concat();
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
    key.verify(text.as_bytes(), &BASE64.decode(signature).ok()?).ok()
}

fn fingerprints(sdp: &str) -> BTreeSet<String> {
    sdp.lines().filter_map(|line| Some(line.strip_prefix("a=fingerprint:")?.trim().to_lowercase())).collect()
}

/// Step 1 has the offerer's claims, step 2 the answerer's claims and signatures, and step 3 the offerer's signatures.
#[derive(Deserialize, Serialize)]
struct Message {
    #[serde(rename = "__trystero_id")]
    step: u8,
    #[serde(flatten)]
    claims: Option<Claims>,
    #[serde(flatten)]
    signatures: Option<Signatures>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Claims {
    #[serde(rename = "n")]
    nonce: String,
    dtls: BTreeSet<String>,
    #[serde(rename = "uid")]
    user_id: String,
    #[serde(rename = "pk")]
    peer_key: String,
    #[serde(rename = "uk")]
    user_key: String,
}

#[derive(Deserialize, Serialize)]
struct Signatures {
    #[serde(rename = "ps")]
    peer: String,
    #[serde(rename = "us")]
    user: String,
}

pub(super) struct Introduction {
    room: Arc<Room>,
    peer: String,
    peer_dtls: BTreeSet<String>,
    is_offerer: bool,
    ours: Claims,
    theirs: Option<Claims>,
}

impl Introduction {
    pub fn new(room: Arc<Room>, Meeting { peer, own_sdp, peer_sdp }: Meeting) -> Self {
        let key = &room.identity.public;
        let ours = Claims {
            nonce: random::id(36),
            dtls: fingerprints(&own_sdp),
            user_id: user_id(key),
            peer_key: key.clone(),
            user_key: key.clone(),
        };
        let is_offerer = room.role(&peer) == Some(Role::Offerer);
        Self { room, peer, peer_dtls: fingerprints(&peer_sdp), is_offerer, ours, theirs: None }
    }

    fn advance(&mut self, Message { step, claims, signatures }: Message) -> Option<Step> {
        let expected = if self.is_offerer {
            2
        } else if self.theirs.is_none() {
            1
        } else {
            3
        };
        (step == expected).then_some(())?;
        let theirs = self.theirs.take().or(claims)?;
        let is_own = peer_id(&theirs.peer_key) == self.peer && user_id(&theirs.user_key) == theirs.user_id;
        (is_own && theirs.dtls == self.peer_dtls).then_some(())?;

        let transcript = self.transcript(&theirs);
        if step > 1 {
            let Signatures { peer, user } = signatures?;
            verify(&theirs.peer_key, &transcript, &peer).and(verify(&theirs.user_key, &transcript, &user))?;
        }
        self.theirs = Some(theirs);
        let reply = (step < 3).then(|| {
            let signature = self.room.identity.sign(&transcript);
            let signatures = Some(Signatures { peer: signature.clone(), user: signature });
            json!(Message { step: step + 1, claims: (step == 1).then(|| self.ours.clone()), signatures })
                .to_string()
        });
        Some(Step { reply, has_passed: step > 1 })
    }

    fn transcript(&self, theirs: &Claims) -> String {
        let (us, them) = ((self.room.own_id(), &self.ours), (self.peer.as_str(), theirs));
        let ((first_id, first), (second_id, second)) = if self.is_offerer { (us, them) } else { (them, us) };
        let transcript = json!([
            "trystero:id-hs:v2",
            self.room.app_id,
            self.room.name,
            first_id,
            second_id,
            first.nonce,
            second.nonce,
            first.dtls,
            second.dtls,
            first.user_id,
            second.user_id,
        ]);
        transcript.to_string()
    }
}

impl Handshake for Introduction {
    fn opening(&mut self) -> Option<String> {
        let message = Message { step: 1, claims: Some(self.ours.clone()), signatures: None };
        self.is_offerer.then(|| json!(message).to_string())
    }

    fn hear(&mut self, body: &[u8]) -> Result<Step, Violation> {
        serde_json::from_slice(body).ok().and_then(|message| self.advance(message)).ok_or(UNPROVEN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trystero::v25::tests::options;

    /// Runs the handshake, changing the message of one step on its way. Gives the step that was refused.
    fn refused_step(
        rooms: &[Arc<Room>; 2],
        changed: u8,
        change: impl Fn(&mut serde_json::Value),
    ) -> Option<u8> {
        let sdp = |side: usize| format!("v=0\r\na=fingerprint:sha-256 A{side}\r\n");
        let mut sides = [0, 1].map(|side| {
            let peer = rooms[1 - side].own_id().to_owned();
            Introduction::new(
                rooms[side].clone(),
                Meeting { peer, own_sdp: sdp(side), peer_sdp: sdp(1 - side) },
            )
        });
        let mut said = sides[0].opening();
        for step in 1..=3 {
            let mut message: serde_json::Value = serde_json::from_str(&said.unwrap()).unwrap();
            if step == changed {
                change(&mut message);
            }
            let Ok(heard) = sides[usize::from(step % 2)].hear(message.to_string().as_bytes()) else {
                return Some(step);
            };
            assert_eq!(heard.has_passed, step > 1);
            said = heard.reply;
        }
        None
    }

    #[test]
    fn only_the_owner_of_an_id_and_of_the_certificate_passes() {
        let mut rooms = [(); 2].map(|()| Arc::new(Room::new(&options(&crate::vectors()["rooms"][0]))));
        rooms.sort_by_key(|room| room.own_id().to_owned());
        assert!(rooms[0].own_id() > "z", "the ids are among the largest");
        assert_eq!(refused_step(&rooms, 0, |_| {}), None);
        let (other_key, other_signature) =
            (json!(rooms[1].identity.public), json!(rooms[0].identity.sign("")));
        for (step, member, value, refused) in [
            (1, "pk", &other_key, 1),
            (1, "uk", &other_key, 1),
            (1, "dtls", &json!(["sha-256 ff"]), 1),
            (1, "__trystero_id", &json!(3), 1),
            (1, "n", &json!("another nonce"), 2),
            (2, "ps", &other_signature, 2),
            (3, "ps", &other_signature, 3),
            (3, "us", &other_signature, 3),
        ] {
            assert_eq!(
                refused_step(&rooms, step, |message| message[member] = value.clone()),
                Some(refused),
                "{member}"
            );
        }
    }
}
