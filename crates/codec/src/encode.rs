use datastructure::{
    ChunkId, ContentKind, DocId, EdenPiece, Entry, Fields, LocalDoc, Metadata, RemoteBody, RemoteDoc, limits,
};
use serde_json::{Value, json};

use crate::chunk_id::ENCRYPTED_PREFIX;
use crate::cipher::Keyring;
use crate::compression::compress;
use crate::format::fields;
use crate::{Cipher, Codec, content_kind};

/// Begins a `path` that holds the ciphertext of [`SEALED_FIELDS`].
pub(crate) const SEALED_METADATA: &str = "/\\:";
pub(crate) const SEALED_FIELDS: [&str; 5] = ["path", "mtime", "ctime", "size", "children"];
/// The only key of an encrypted Eden. Its piece is the ciphertext of the real one.
pub(crate) const SEALED_EDEN: &str = "h:++encrypted-hkdf";
pub(crate) const SEALED_EDEN_V1: &str = "h:++encrypted";

/// Why a revision must not be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    /// V2 needs the salt of the sync parameters.
    #[error("nothing can be encrypted, because the database's sync parameters have no salt")]
    MissingSalt,
    /// The id key is missing. One document under a wrong id can lock every official peer out.
    #[error("the database derives its ids from an id key, and none was given")]
    MissingIdKey,
    /// The chunk's id is not that of an encrypted chunk, so official peers would refuse it.
    #[error("the chunk's id was made for a database without encryption")]
    ClearId,
    /// A live [`ContentKind::Legacy`] file has to be split into chunks first.
    #[error("the file is in the legacy form, which current peers cannot read")]
    Legacy,
    /// An [`Entry::Unreadable`] has no body to send.
    #[error("the revision could not be read when it arrived")]
    Unreadable,
    /// The file has more than [`limits::CHILDREN`] chunks, or is too long for the cipher.
    #[error("the file is too large: it may have at most {} chunks", limits::CHILDREN)]
    TooLarge,
}

impl Codec {
    /// Compresses and encrypts a revision as the format asks. A tombstone keeps its whole body.
    pub fn encode(&self, document: LocalDoc) -> Result<RemoteDoc, EncodeError> {
        let tombstone = document.tombstone;
        document.try_map(|id, entry| {
            Ok(RemoteBody(match entry {
                Entry::File(metadata) => self.encode_file(id, metadata, tombstone)?,
                Entry::Chunk(_) if self.format.encrypt && !id.as_str().starts_with(ENCRYPTED_PREFIX) => {
                    return Err(EncodeError::ClearId);
                }
                Entry::Chunk(chunk) => self.with_data(fields([("type", json!("leaf"))]), chunk.data)?,
                Entry::Other(body) => match body.get("data") {
                    Some(Value::String(data)) if !tombstone && id.as_str() == DocId::SYNC_INFO => {
                        self.with_data(body.clone(), data.clone())?
                    }
                    _ => body,
                },
                Entry::Unreadable(_) => return Err(EncodeError::Unreadable),
            }))
        })
    }

    fn with_data(&self, mut body: Fields, piece: String) -> Result<Fields, EncodeError> {
        let mut data = compress(piece, self.format.compression);
        if let Some(keyring) = &self.keyring {
            data = keyring.encrypt(self.format.cipher, &data)?;
            body.insert("e_".into(), true.into());
        }
        body.insert("data".into(), data.into());
        Ok(body)
    }

    fn encode_file(
        &self,
        id: &DocId,
        mut metadata: Metadata,
        tombstone: bool,
    ) -> Result<Fields, EncodeError> {
        if metadata.children.len() > limits::CHILDREN {
            return Err(EncodeError::TooLarge);
        }
        if self.guesses_doc_ids() && !tombstone {
            return Err(EncodeError::MissingIdKey);
        }
        if metadata.kind == ContentKind::Legacy {
            if !tombstone && !metadata.deleted {
                return Err(EncodeError::Legacy);
            }
            metadata.kind = content_kind(&metadata.path);
        }
        // `data` would be in clear, and current peers refuse it. CouchDB reserves names with an underscore.
        metadata.unknown.retain(|key, _| key != "data" && key != "e_" && !key.starts_with('_'));

        if let Some(keyring) = self.keyring.as_ref().filter(|_| !metadata.eden.is_empty()) {
            let key = if self.format.cipher == Cipher::V2 { SEALED_EDEN } else { SEALED_EDEN_V1 };
            let data = keyring.encrypt(self.format.cipher, &json!(metadata.eden).to_string())?;
            metadata.eden = [(ChunkId::new(key), EdenPiece { data, epoch: 999_999 })].into();
        }
        let Value::Object(mut body) = json!(metadata) else { unreachable!("metadata is a struct") };
        if let Some(keyring) = &self.keyring
            && (id.as_str().starts_with("f:")
                || (id.is_obfuscated() && self.format.seals_internal_metadata()))
        {
            self.seal_metadata(keyring, &metadata.path, &mut body)?;
        }
        Ok(body)
    }

    fn seal_metadata(&self, keyring: &Keyring, path: &str, body: &mut Fields) -> Result<(), EncodeError> {
        let cipher = self.format.cipher;
        let sealed = if cipher == Cipher::V2 {
            let inner: Fields = SEALED_FIELDS.into_iter().filter_map(|key| body.remove_entry(key)).collect();
            body.extend(fields([
                ("mtime", json!(0)),
                ("ctime", json!(0)),
                ("size", json!(0)),
                ("children", json!([])),
            ]));
            [SEALED_METADATA, &keyring.encrypt(cipher, &Value::Object(inner).to_string())?].concat()
        } else {
            keyring.encrypt(cipher, path)?
        };
        body.insert("path".into(), sealed.into());
        Ok(())
    }
}
