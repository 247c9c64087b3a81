//! The encryption schemes. All are AES-256-GCM; they differ in where the key comes from and in their spelling.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{LazyLock, OnceLock};

use aes_gcm::aead::{AeadInPlace, KeyInit};
use base64_simd::STANDARD as BASE64;
use hex::FromHex;
use parking_lot::Mutex;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::{hkdf, hmac};
use secrecy::{ExposeSecret, SecretString};

use crate::secrets::subkey;
use crate::text::{unmap, utf16_len};
use crate::{Cipher, DecodeError, EncodeError};

pub(crate) const ROUNDS: u32 = 310_000;
const V1_ROUNDS: u32 = 100_000;
/// Official peers use a V1 salt for about 100 messages, so this covers most vaults.
const CACHED_KEYS: usize = 4096;

const DATABASE_MARK: &str = "%=";
/// Marks a message that carries its own salt: a Setup URI, or a secret in a settings file.
pub(crate) const SALTED_MARK: &str = "%$";
const TILDE_MARK: &str = "%~";
/// The nonce and the HKDF salt, which stand before each V2 ciphertext.
const HEADER: usize = 12 + 32;
const TAG: usize = 16;

type Key = [u8; 32];
type Keys = HashMap<(Vec<u8>, Derivation), Key>;
/// V1 has a 16-byte nonce, which ring refuses.
type V1Gcm = aes_gcm::AesGcm<aes_gcm::aes::Aes256, aes_gcm::aead::consts::U16>;

/// Stretched keys, by the digest of their passphrase. One command can build several codecs with the same secrets.
static KEYS: LazyLock<Mutex<Keys>> = LazyLock::new(Mutex::default);

/// A passphrase and the keys that have been stretched from it.
pub(crate) struct Keyring {
    passphrase: SecretString,
    salt: Option<Vec<u8>>,
    dynamic_iterations: bool,
    master: OnceLock<Key>,
    revision: OnceLock<hmac::Key>,
    /// One salt for all the V1 that we write, so that a reader stretches the passphrase once.
    v1_salt: [u8; 16],
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Derivation {
    Salted(Vec<u8>),
    V1 { salt: [u8; 16], dynamic: bool },
    Tilde,
}

impl Keyring {
    pub(crate) fn new(passphrase: &str, salt: Option<Vec<u8>>, dynamic_iterations: bool) -> Self {
        Self {
            passphrase: passphrase.into(),
            salt,
            dynamic_iterations,
            master: OnceLock::new(),
            revision: OnceLock::new(),
            v1_salt: rand::random(),
        }
    }

    /// Decrypts any scheme. V2 reuses the text's own buffer.
    pub(crate) fn decrypt(&self, text: String) -> Result<String, DecodeError> {
        let plain = if text.starts_with(DATABASE_MARK) {
            open_v2(self.master().ok_or(DecodeError::MissingSalt)?, unwrap_base64(text)?, 2)
        } else if text.starts_with(SALTED_MARK) {
            let bytes = unwrap_base64(text)?;
            let salt: [u8; 32] = *bytes[2..].first_chunk().ok_or(DecodeError::Undecryptable)?;
            open_v2(&self.key(Derivation::Salted(salt.into())), bytes, 2 + salt.len())
        } else {
            V1Message::parse(&text).and_then(|message| self.open_v1(message))
        };
        plain.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(DecodeError::Undecryptable)
    }

    pub(crate) fn encrypt(&self, cipher: Cipher, plain: &str) -> Result<String, EncodeError> {
        let sealed = match cipher {
            Cipher::V2 => seal_v2(self.master().ok_or(EncodeError::MissingSalt)?, DATABASE_MARK, &[], plain),
            Cipher::V1 | Cipher::ForceV1 => self.seal_v1(plain),
        };
        sealed.ok_or(EncodeError::TooLarge)
    }

    /// Encrypts under a new salt, which the message carries. It fails only for a text of many gigabytes.
    pub(crate) fn encrypt_salted(&self, plain: &str) -> Option<String> {
        let salt: [u8; 32] = rand::random();
        seal_v2(&self.key(Derivation::Salted(salt.into())), SALTED_MARK, &salt, plain)
    }

    /// Encrypts without a mark and without Base64, as a pack is stored.
    pub(crate) fn encrypt_bytes(&self, cipher: Cipher, plain: &[u8]) -> Result<Vec<u8>, EncodeError> {
        let sealed = match cipher {
            Cipher::V2 => seal_v2_bytes(self.master().ok_or(EncodeError::MissingSalt)?, &[], plain),
            Cipher::V1 | Cipher::ForceV1 => {
                self.seal_v1_bytes(plain).map(|(nonce, sealed)| [&nonce[..], &self.v1_salt, &sealed].concat())
            }
        };
        sealed.ok_or(EncodeError::TooLarge)
    }

    /// Nothing marks the scheme or the salt, so each is tried.
    pub(crate) fn decrypt_bytes(&self, stored: &[u8], other_salts: &[Vec<u8>]) -> Option<Vec<u8>> {
        let others = other_salts.iter().filter(|salt| self.salt.as_ref() != Some(salt));
        let mut masters =
            self.salt.iter().chain(others).map(|salt| self.key(Derivation::Salted(salt.clone())));
        masters.find_map(|master| open_v2(&master, stored.to_vec(), 0)).or_else(|| {
            let (&nonce, rest) = stored.split_first_chunk()?;
            let (&salt, sealed) = rest.split_first_chunk()?;
            self.open_v1(V1Message::Salted { nonce, salt, sealed: sealed.to_vec(), quoted: false })
        })
    }

    pub(crate) fn master(&self) -> Option<&Key> {
        let salt = self.salt.as_deref()?;
        Some(self.master.get_or_init(|| self.key(Derivation::Salted(salt.into()))))
    }

    /// The key for chunk revisions. It is a stretched one, or each revision would be a cheap passphrase test.
    pub(crate) fn revision_key(&self) -> &hmac::Key {
        self.revision.get_or_init(|| {
            let stretched = self.master().copied().unwrap_or_else(|| self.key(Derivation::Tilde));
            subkey(&hmac::Key::new(hmac::HMAC_SHA256, &stretched), "livesync:chunk-revision")
        })
    }

    fn key(&self, derivation: Derivation) -> Key {
        let entry =
            (digest(&SHA256, self.passphrase.expose_secret().as_bytes()).as_ref().to_vec(), derivation);
        if let Some(key) = KEYS.lock().get(&entry) {
            return *key;
        }
        let key = self.stretch(entry.1.clone());
        let mut cache = KEYS.lock();
        if cache.len() >= CACHED_KEYS {
            cache.clear();
        }
        cache.insert(entry, key);
        key
    }

    fn stretch(&self, derivation: Derivation) -> Key {
        let passphrase = self.passphrase.expose_secret();
        match derivation {
            Derivation::Salted(salt) => pbkdf2(passphrase.as_bytes(), &salt, ROUNDS),
            Derivation::V1 { salt, dynamic } => {
                let shortfall = 15 - utf16_len(passphrase) as i64;
                let rounds =
                    if dynamic { (1000 * shortfall.max(0) + 121 - shortfall) as u32 } else { V1_ROUNDS };
                pbkdf2(digest(&SHA256, passphrase.as_bytes()).as_ref(), &salt, rounds)
            }
            Derivation::Tilde => {
                let salt = digest(&SHA256, format!("{passphrase}fancySyncForYou!").as_bytes());
                pbkdf2(passphrase.as_bytes(), &salt.as_ref()[..16], V1_ROUNDS)
            }
        }
    }

    fn open_v1(&self, message: V1Message) -> Option<Vec<u8>> {
        match message {
            V1Message::Tilde { nonce, mut sealed } => {
                let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.key(Derivation::Tilde)).ok()?);
                let plain = key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed);
                Some(plain.ok()?.to_vec())
            }
            V1Message::Salted { nonce, salt, sealed, quoted } => {
                // Nothing records which count the writer used.
                let plain =
                    [self.dynamic_iterations, !self.dynamic_iterations].into_iter().find_map(|dynamic| {
                        let cipher = V1Gcm::new(&self.key(Derivation::V1 { salt, dynamic }).into());
                        let mut plain = sealed.clone();
                        cipher.decrypt_in_place(&nonce.into(), &[], &mut plain).ok().map(|()| plain)
                    })?;
                if quoted { serde_json::from_slice(&plain).ok().map(String::into_bytes) } else { Some(plain) }
            }
        }
    }

    /// The nonce and the ciphertext.
    fn seal_v1_bytes(&self, plain: &[u8]) -> Option<([u8; 16], Vec<u8>)> {
        let key = self.key(Derivation::V1 { salt: self.v1_salt, dynamic: self.dynamic_iterations });
        let nonce: [u8; 16] = rand::random();
        let mut sealed = plain.to_vec();
        V1Gcm::new(&key.into()).encrypt_in_place(&nonce.into(), &[], &mut sealed).ok()?;
        Some((nonce, sealed))
    }

    fn seal_v1(&self, plain: &str) -> Option<String> {
        let (nonce, sealed) = self.seal_v1_bytes(plain.as_bytes())?;
        let mut text = format!("%{}{}", hex::encode(nonce), hex::encode(self.v1_salt));
        BASE64.encode_append(sealed, &mut text);
        Some(text)
    }
}

enum V1Message {
    /// `quoted` marks the oldest form, whose plaintext is a JSON string.
    Salted {
        nonce: [u8; 16],
        salt: [u8; 16],
        sealed: Vec<u8>,
        quoted: bool,
    },
    Tilde {
        nonce: [u8; 12],
        sealed: Vec<u8>,
    },
}

impl V1Message {
    fn parse(text: &str) -> Option<Self> {
        let salted = |nonce: &str, salt: &str, body: &str, quoted| {
            let (nonce, salt) = (FromHex::from_hex(nonce).ok()?, FromHex::from_hex(salt).ok()?);
            Some(Self::Salted { nonce, salt, sealed: Self::body(body)?, quoted })
        };
        if let Some(rest) = text.strip_prefix(TILDE_MARK) {
            let (nonce, body) = rest.split_at_checked(24)?;
            Some(Self::Tilde { nonce: FromHex::from_hex(nonce).ok()?, sealed: Self::body(body)? })
        } else if let Some(rest) = text.strip_prefix('%') {
            salted(rest.get(..32)?, rest.get(32..64)?, rest.get(64..)?, false)
        } else {
            let [body, nonce, salt]: [String; 3] = serde_json::from_str(text).ok()?;
            salted(&nonce, &salt, &body, true)
        }
    }

    fn body(text: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match text.strip_prefix('%') {
            Some(mapped) => unmap(mapped, &mut bytes)?,
            None => BASE64.decode_append(text, &mut bytes).ok()?,
        }
        (bytes.len() >= TAG).then_some(bytes)
    }
}

/// Whether the text has the form of a V1 ciphertext, which no ordinary path or passphrase has.
pub(crate) fn is_v1(text: &str) -> bool {
    V1Message::parse(text).is_some()
}

/// Whether the text has the form of a secret that a settings file holds encrypted.
pub(crate) fn is_sealed_setting(text: &str) -> bool {
    let salted = text.strip_prefix(SALTED_MARK).and_then(|body| BASE64.decode_to_vec(body).ok());
    salted.is_some_and(|bytes| bytes.len() >= 32 + HEADER + TAG) || is_v1(text)
}

pub(crate) fn pbkdf2(password: &[u8], salt: &[u8], rounds: u32) -> Key {
    let mut key = Key::default();
    let rounds = NonZeroU32::new(rounds).unwrap_or(NonZeroU32::MIN);
    ring::pbkdf2::derive(ring::pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, password, &mut key);
    key
}

/// Decodes, in place, what follows a mark of two characters. The mark stays.
fn unwrap_base64(text: String) -> Result<Vec<u8>, DecodeError> {
    let mut bytes = text.into_bytes();
    let length = BASE64.decode_inplace(&mut bytes[2..]).map_err(|_| DecodeError::Undecryptable)?.len();
    bytes.truncate(2 + length);
    Ok(bytes)
}

fn message_key(master: &Key, header: &[u8; HEADER]) -> Option<(LessSafeKey, Nonce)> {
    let (nonce, salt) = header.split_first_chunk()?;
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(master);
    let key = extracted.expand(&[], &AES_256_GCM).ok()?.into();
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(*nonce)))
}

fn open_v2(master: &Key, mut bytes: Vec<u8>, header_at: usize) -> Option<Vec<u8>> {
    let (key, nonce) = message_key(master, bytes.get(header_at..)?.first_chunk()?)?;
    let length = key.open_within(nonce, Aad::empty(), &mut bytes, header_at + HEADER..).ok()?.len();
    bytes.truncate(length);
    Some(bytes)
}

fn seal_v2_bytes(master: &Key, salt: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
    // This is a ChaCha generator that the system seeds, which saves a system call for each chunk.
    let mut header = [0; HEADER];
    rand::fill(&mut header);
    let (key, nonce) = message_key(master, &header)?;

    let mut bytes = [salt, &header, plain, &[0; TAG]].concat();
    let (body, tag) = bytes[salt.len() + HEADER..].split_at_mut(plain.len());
    tag.copy_from_slice(key.seal_in_place_separate_tag(nonce, Aad::empty(), body).ok()?.as_ref());
    Some(bytes)
}

fn seal_v2(master: &Key, mark: &str, salt: &[u8], plain: &str) -> Option<String> {
    let bytes = seal_v2_bytes(master, salt, plain.as_bytes())?;
    let mut text = String::with_capacity(mark.len() + BASE64.encoded_length(bytes.len()));
    text.push_str(mark);
    BASE64.encode_append(bytes, &mut text);
    Some(text)
}
