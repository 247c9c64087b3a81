use std::collections::BTreeMap;

use datastructure::{
    Chunk, ChunkId, ContentKind, DocId, EdenPiece, Entry, Family, Fields, LocalDoc, Metadata, Namespace,
    RemoteBody, RemoteDoc, limits,
};
use serde_json::Value;

use crate::chunk_id::ENCRYPTED_PREFIX;
use crate::compression::decompress;
use crate::encode::{SEALED_EDEN, SEALED_EDEN_V1, SEALED_FIELDS, SEALED_METADATA};
use crate::{Codec, cipher};

/// Why a document cannot be read. No variant holds any of its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// It is encrypted, and the format is not.
    #[error("the document is encrypted, but encryption is off")]
    Encrypted,
    /// The cipher's authentication failed.
    #[error("the document cannot be decrypted: the passphrase is wrong, or the data is damaged")]
    Undecryptable,
    /// It needs the salt of the sync parameters.
    #[error("the document cannot be decrypted, because the database's sync parameters have no salt")]
    MissingSalt,
    /// It is not encrypted although the database is, so anyone with access to the server could have written it.
    #[error("it is not encrypted, although the database is, and the setting `accept-unencrypted` is off")]
    Unencrypted,
    /// It exceeds [`limits::CHILDREN`].
    #[error("the file has more than {} chunks", limits::CHILDREN)]
    TooManyChildren,
    /// It exceeds [`limits::PIECE_BYTES`].
    #[error("the chunk decompresses to more than {} MiB", limits::PIECE_BYTES >> 20)]
    PieceTooLarge,
    /// The server could not read its own copy.
    #[error("the server's copy of the document is damaged")]
    DamagedOnServer,
    /// It does not have the shape of its type.
    #[error("the document is malformed: {0}")]
    Malformed(&'static str),
}

const WRONG_TYPE: DecodeError = DecodeError::Malformed("a field has the wrong type");
const MISPLACED_FLAG: DecodeError = DecodeError::Malformed("its id does not allow encrypted data");

/// Whether `message` is that of [`DecodeError::Unencrypted`]. Replicas and reports keep only an error's text.
pub fn is_unencrypted(message: &str) -> bool {
    message.ends_with(&DecodeError::Unencrypted.to_string())
}

impl Codec {
    /// As [`Self::decode`], but a revision that does not decode comes back as [`Entry::Unreadable`], with the error.
    pub fn decode_or_set_aside(&self, doc: RemoteDoc) -> (LocalDoc, Option<DecodeError>) {
        let (id, history, tombstone) = (doc.id.clone(), doc.history.clone(), doc.tombstone);
        match self.decode(doc) {
            Ok(doc) => (doc, None),
            Err(cause) => {
                (LocalDoc { id, history, tombstone, body: Entry::Unreadable(cause.to_string()) }, Some(cause))
            }
        }
    }

    /// Decrypts and decompresses a revision, whichever scheme wrote it.
    ///
    /// Whatever is neither a file nor a live chunk becomes [`Entry::Other`], as does a tombstone that lacks
    /// part of a file's body. Of those, only `syncinfo` is decrypted.
    pub fn decode(&self, document: RemoteDoc) -> Result<LocalDoc, DecodeError> {
        if document.body.is_damaged() {
            return Err(DecodeError::DamagedOnServer);
        }
        let tombstone = document.tombstone;
        document.try_map(|id, RemoteBody(mut body)| {
            let kind = body.get("type").and_then(Value::as_str);
            match id.family() {
                Family::Chunk if !tombstone && kind == Some("leaf") => self.decode_chunk(id, body),
                Family::Metadata(_) if is_file(&body, tombstone) => self.decode_file(id, body, tombstone),
                Family::Control if !tombstone && id.as_str() == DocId::SYNC_INFO => {
                    let flagged = take_flag(&mut body);
                    if let Some(Value::String(data)) = body.get_mut("data") {
                        let stored = std::mem::take(data);
                        *data = decompress(if flagged { self.decrypt(stored)? } else { stored })?;
                    }
                    Ok(Entry::Other(body))
                }
                _ => Ok(Entry::Other(body)),
            }
        })
    }

    fn decode_chunk(&self, id: &DocId, mut body: Fields) -> Result<Entry, DecodeError> {
        let Some(Value::String(data)) = body.remove("data") else {
            return Err(DecodeError::Malformed("the chunk has no data"));
        };
        let may_be_encrypted = id.as_str().starts_with(ENCRYPTED_PREFIX);
        let stored = match (take_flag(&mut body), self.format.encrypt) {
            (false, false) => data,
            (true, true) if !may_be_encrypted => return Err(MISPLACED_FLAG),
            (true, _) => self.decrypt(data)?,
            // Early V1 chunks were encrypted without the `e_` flag.
            (false, true) if may_be_encrypted && cipher::is_v1(&data) => self.decrypt(data)?,
            (false, true) if self.refuses_unencrypted() => return Err(DecodeError::Unencrypted),
            (false, true) => data,
        };
        Ok(Entry::Chunk(Chunk { data: decompress(stored)? }))
    }

    fn decode_file(&self, id: &DocId, mut body: Fields, tombstone: bool) -> Result<Entry, DecodeError> {
        if take_flag(&mut body) && body.contains_key("data") {
            return Err(MISPLACED_FLAG);
        }
        let is_sealed = self.unseal_metadata(id, &mut body)?;
        body.retain(|key, value| !(value.is_null() && ["path", "type", "children"].contains(&key.as_str())));
        let children = body.get("children").and_then(Value::as_array).map(Vec::len);
        if children.is_some_and(|count| count > limits::CHILDREN) {
            return Err(DecodeError::TooManyChildren);
        }
        let mut metadata: Metadata = serde_json::from_value(Value::Object(body)).map_err(|_| WRONG_TYPE)?;

        if metadata.path.is_empty() {
            if id.is_obfuscated() {
                return Err(DecodeError::Malformed("the file has no path"));
            }
            metadata.path = id.to_string();
        }
        if metadata.path.starts_with('/') {
            metadata.path.remove(0);
        }
        let has_content = match (metadata.kind, metadata.unknown.get_mut("data")) {
            (ContentKind::Legacy, Some(Value::String(data))) => {
                *data = decompress(std::mem::take(data))?;
                true
            }
            (ContentKind::Legacy, Some(Value::Array(pieces))) => pieces.iter().all(Value::is_string),
            (ContentKind::Legacy, _) => false,
            _ => children.is_some(),
        };
        let is_gone = tombstone || metadata.deleted;
        // If such a document were read as an empty file, it would blank the note on every device.
        if !has_content && !is_gone {
            return Err(DecodeError::Malformed("the file lists no content"));
        }
        let lacks_seal =
            metadata.kind == ContentKind::Legacy || (!is_sealed && self.expects_seal(id, &metadata));
        if lacks_seal && self.refuses_unencrypted() {
            // A deletion still applies, but its unencrypted content must not come back through a restore or a merge.
            return match (tombstone, metadata.deleted) {
                (true, _) => Ok(Entry::Other(Fields::new())),
                (_, true) => Ok(Entry::File(metadata_of_deletion(metadata))),
                _ => Err(DecodeError::Unencrypted),
            };
        }
        metadata.eden = self.unseal_eden(metadata.eden, is_gone)?;
        Ok(Entry::File(metadata))
    }

    /// Under obfuscation, peers encrypt all metadata except that of hidden and customisation files. Plug-ins before
    /// 1.0.33 wrote those in clear, and they stay so even after the database has begun to encrypt them.
    fn expects_seal(&self, id: &DocId, file: &Metadata) -> bool {
        let is_internal = file.namespace() != Namespace::Vault
            && id.is_obfuscated()
            && id.family() == Family::Metadata(file.namespace());
        self.format.obfuscate && !is_internal
    }

    /// Tells whether the path was encrypted.
    fn unseal_metadata(&self, id: &DocId, body: &mut Fields) -> Result<bool, DecodeError> {
        let Some(Value::String(path)) = body.get_mut("path") else { return Ok(false) };
        if let Some(sealed) = path.strip_prefix(SEALED_METADATA) {
            let json = self.decrypt(sealed.to_owned())?;
            let mut inner: Fields = serde_json::from_str(&json).map_err(|_| WRONG_TYPE)?;
            body.remove("path");
            body.extend(SEALED_FIELDS.into_iter().filter_map(|key| inner.remove_entry(key)));
        } else if id.is_obfuscated() && cipher::is_v1(path) {
            *path = self.decrypt(std::mem::take(path))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn unseal_eden(&self, mut stored: Eden, is_gone: bool) -> Result<Eden, DecodeError> {
        let mut pieces = Eden::new();
        for sealed in [SEALED_EDEN, SEALED_EDEN_V1].into_iter().filter_map(|key| stored.remove(key)) {
            let json = self.decrypt(sealed.data)?;
            pieces.append(&mut serde_json::from_str(&json).map_err(|_| WRONG_TYPE)?);
        }
        if !self.refuses_unencrypted() {
            stored.append(&mut pieces);
            Ok(stored)
        } else if stored.is_empty() || is_gone {
            // A deletion still applies, but its unencrypted pieces must not come back through a restore.
            Ok(pieces)
        } else {
            Err(DecodeError::Unencrypted)
        }
    }

    fn decrypt(&self, text: String) -> Result<String, DecodeError> {
        self.keyring.as_ref().ok_or(DecodeError::Encrypted)?.decrypt(text)
    }
}

type Eden = BTreeMap<ChunkId, EdenPiece>;

fn metadata_of_deletion(Metadata { path, kind, mtime, ctime, .. }: Metadata) -> Metadata {
    Metadata { path, kind, mtime, ctime, deleted: true, ..Metadata::default() }
}

fn is_file(body: &Fields, tombstone: bool) -> bool {
    let has = |key| body.get(key).is_some_and(|value| !value.is_null());
    match body.get("type").and_then(Value::as_str) {
        Some("plain" | "newnote") => !tombstone || (has("path") && has("children")),
        Some("notes") => !tombstone || has("path"),
        Some(_) => false,
        None => has("data") && (!tombstone || has("path")),
    }
}

/// Removes the flag that marks `data` as encrypted, and tells whether it was set.
fn take_flag(body: &mut Fields) -> bool {
    body.remove("e_") == Some(Value::Bool(true))
}
