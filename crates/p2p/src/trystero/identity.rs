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

const UNPROVEN: Violation = Violation("it did not prove its identity");

/// We use one key for both the peer and its user.
pub(super) struct Identity {
    pub peer_id: String,
    /// Both coordinates in Base64, with a dot between them.
    public: String,
    key: EcdsaKeyPair,
}

impl Identity {
    pub fn new() -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key =
            EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("the system has a source of randomness");
        let key = EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref(), &random).expect("the key was just made");
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let public = format!("{}.{}", BASE64.encode(x), BASE64.encode(y));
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
