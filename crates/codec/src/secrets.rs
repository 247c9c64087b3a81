use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac};
use secrecy::{ExposeSecret, SecretString};
use unicode_normalization::UnicodeNormalization;

use crate::cipher::{ROUNDS, pbkdf2};
use crate::text::base36;

/// What a database does not hold. Its `Debug` form shows neither.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// The end-to-end passphrase. An empty one counts as none.
    pub passphrase: Option<SecretString>,
    /// The key for [`Format::independent_ids`](crate::Format::independent_ids).
    pub id_key: Option<IdKey>,
}

impl Secrets {
    /// What peers compare in place of the passphrase. It changes every three minutes.
    pub fn peer_digest(&self, now_ms: i64) -> String {
        let hash = |text: &str| {
            BASE64_STANDARD.encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()))
        };
        let period = base36((now_ms / 180_000).unsigned_abs());
        hash(&(hash(&period) + self.passphrase().unwrap_or_default()))
    }

    pub(crate) fn passphrase(&self) -> Option<&str> {
        self.passphrase.as_ref().map(ExposeSecret::expose_secret).filter(|passphrase| !passphrase.is_empty())
    }
}

/// Why the secrets cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The format is encrypted.
    #[error("the database is encrypted, and no passphrase was given")]
    MissingPassphrase,
    /// The salt of the sync parameters is not Base64.
    #[error("the salt in the database's sync parameters is not Base64")]
    InvalidSalt,
    /// The text is empty, or a damaged key or recovery code.
    #[error("not an id key: a recovery code is `sls-id-v1:` and 64 lower-case hex digits")]
    InvalidIdKey,
}

/// The secret from which a version 13 database may derive its ids. It takes no part in encryption.
#[derive(Clone, PartialEq, Eq)]
pub struct IdKey([u8; 32]);

impl IdKey {
    const RECOVERY_PREFIX: &str = "sls-id-v1:";

    /// Takes what a user types: a recovery code, or else a source string to stretch, which is slow.
    pub fn from_input(input: &str) -> Result<Self, KeyError> {
        let code = input.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
        if code.starts_with("sls-id-v") || input.is_empty() {
            return Self::from_hex(code.strip_prefix(Self::RECOVERY_PREFIX).ok_or(KeyError::InvalidIdKey)?);
        }
        let source: String = input.nfc().collect();
        Ok(Self(pbkdf2(source.as_bytes(), b"self-hosted-livesync:id-source:v1", ROUNDS)))
    }

    /// Takes the 64 lower-case hex digits of the setting `idDerivationKey`.
    pub fn from_hex(digits: &str) -> Result<Self, KeyError> {
        if digits.bytes().any(|digit| digit.is_ascii_uppercase()) {
            return Err(KeyError::InvalidIdKey);
        }
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| KeyError::InvalidIdKey)
    }

    /// The form that settings hold.
    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The answer to a peer's challenge, which shows that this is its key too.
    pub fn peer_proof(&self, challenge: &str) -> String {
        let message = format!("self-hosted-livesync:id-v1:peer-agreement\0{challenge}");
        hex::encode(hmac::sign(&self.hmac(), message.as_bytes()))
    }

    pub(crate) fn bucket_agreement(&self) -> String {
        hex::encode(hmac::sign(
            &self.hmac(),
            b"self-hosted-livesync:id-v1:remote-agreement\0journal-milestone-v1",
        ))
    }

    pub(crate) fn hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }
}

impl fmt::Debug for IdKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdKey([REDACTED])")
    }
}

/// A key for one purpose, named by `label`, that says nothing about `parent`.
pub(crate) fn subkey(parent: &hmac::Key, label: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(parent, label.as_bytes()).as_ref())
}
