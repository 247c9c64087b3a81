use base64::prelude::{BASE64_STANDARD, Engine};
use datastructure::{Chunk, ChunkId, History};
use md5::{Digest, Md5};
use ring::{digest, hmac};
use serde::Serialize;
use xxhash_rust::xxh32::{Xxh32, xxh32};
use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::secrets::subkey;
use crate::text::{base36, signed_base36, utf16_len};
use crate::{Codec, HashAlgorithm, IdKey, mix};

/// Begins the id of every chunk in an encrypted database.
pub(crate) const ENCRYPTED_PREFIX: &str = "h:+";

impl Codec {
    /// The id for a new chunk. Without the id key it uses the format's ordinary hash; peers read either kind.
    pub fn chunk_id(&self, chunk: &Chunk) -> ChunkId {
        let ids = &self.chunk_ids;
        let keyed = ids.keyed(&chunk.data);
        ChunkId::new(keyed.unwrap_or_else(|| ids.hashed(self.format.hash_algorithm, &chunk.data)))
    }

    /// Whether any algorithm gives this id for this chunk. One database, and even one file, may mix them.
    pub fn chunk_matches(&self, id: &ChunkId, chunk: &Chunk) -> bool {
        use HashAlgorithm::{Legacy, Mixed, Sha1, XxHash32, XxHash64};
        const KEYED_LENGTH: usize = ENCRYPTED_PREFIX.len() + 64;

        if id.as_str().len() == KEYED_LENGTH {
            return self.chunk_ids.keyed(&chunk.data).is_some_and(|keyed| keyed == id.as_str());
        }
        let configured = self.format.hash_algorithm;
        let others =
            [XxHash64, XxHash32, Legacy, Sha1, Mixed].into_iter().filter(|&other| other != configured);
        std::iter::once(configured)
            .chain(others)
            .any(|algorithm| self.chunk_ids.hashed(algorithm, &chunk.data) == id.as_str())
    }

    /// A chunk's first revision, on which every writer of the same chunk agrees.
    ///
    /// Without encryption it is the plug-in's MD5 of the document. That would let a server confirm a guessed
    /// text, so with encryption it is a keyed hash of the id.
    pub fn chunk_history(&self, id: &ChunkId, chunk: &Chunk) -> History {
        #[derive(Serialize)]
        struct Leaf<'a> {
            _id: &'a ChunkId,
            data: &'a str,
            r#type: &'a str,
        }

        if let Some(keyring) = &self.keyring {
            let tag = hmac::sign(keyring.revision_key(), id.as_str().as_bytes());
            return History::root(std::array::from_fn(|index| tag.as_ref()[index]));
        }
        let mut md5 = Md5::new();
        serde_json::to_writer(&mut md5, &Leaf { _id: id, data: &chunk.data, r#type: "leaf" })
            .expect("writing strings into a hash cannot fail");
        History::root(md5.finalize().into())
    }
}

/// The parts of a chunk id that come from the passphrase and the id key.
pub(crate) struct ChunkIds {
    prefix: &'static str,
    /// A digest of the passphrase, or empty without encryption.
    pepper: String,
    /// The same for the legacy hash, or 0.
    pepper32: u32,
    key: Option<hmac::Key>,
}

impl ChunkIds {
    pub(crate) fn new(passphrase: Option<&str>, id_key: Option<&IdKey>) -> Self {
        let key = id_key.map(|key| subkey(&key.hmac(), "self-hosted-livesync:id-v1:chunk-key:xxhash64"));
        let Some(passphrase) = passphrase else {
            return Self { prefix: "h:", pepper: String::new(), pepper32: 0, key };
        };
        // Cutting at three quarters can split a surrogate pair, so this stays in UTF-16 units.
        let part = passphrase.encode_utf16().take(utf16_len(passphrase) * 3 / 4);
        let units = "a83hrf7f\u{3}y7sa8g31".encode_utf16().chain(part);
        let pepper32 = mix::mix(units.clone(), 0x1234_5678).0;
        Self { prefix: ENCRYPTED_PREFIX, pepper: mix::digest(units), pepper32, key }
    }

    fn keyed(&self, piece: &str) -> Option<String> {
        let key = self.key.as_ref()?;
        let message =
            format!("self-hosted-livesync:id-v1:chunk:xxhash64\0{:016x}", xxh64(piece.as_bytes(), 0));
        Some([self.prefix, &hex::encode(hmac::sign(key, message.as_bytes()))].concat())
    }

    fn hashed(&self, algorithm: HashAlgorithm, piece: &str) -> String {
        let length = utf16_len(piece);
        let suffix = match (self.pepper.as_str(), algorithm) {
            ("", _) => format!("-{length}"),
            (pepper, HashAlgorithm::Mixed) => format!("{pepper}{length}"),
            (pepper, _) => format!("-{pepper}-{length}"),
        };
        let parts = [piece.as_bytes(), suffix.as_bytes()];
        let hash = match algorithm {
            HashAlgorithm::XxHash64 => {
                let mut hasher = Xxh64::new(0);
                parts.into_iter().for_each(|part| hasher.update(part));
                base36(hasher.digest())
            }
            HashAlgorithm::XxHash32 => {
                let mut hasher = Xxh32::new(0);
                parts.into_iter().for_each(|part| hasher.update(part));
                base36(hasher.digest().into())
            }
            HashAlgorithm::Sha1 => {
                let mut hasher = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
                parts.into_iter().for_each(|part| hasher.update(part));
                BASE64_STANDARD.encode(hasher.finish())
            }
            HashAlgorithm::Mixed => mix::digest(piece.encode_utf16().chain(suffix.encode_utf16())),
            HashAlgorithm::Legacy => {
                signed_base36(((xxh32(piece.as_bytes(), 0) ^ self.pepper32 ^ length as u32) as i32).into())
            }
        };
        [self.prefix, &hash].concat()
    }
}
