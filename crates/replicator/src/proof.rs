//! Trying the secrets on documents that are already there. The server holds no other proof of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use codec::{Codec, DecodeError, Format, Secrets};
use datastructure::{ChunkId, DocId, Entry, Family, LocalDoc, RemoteDoc};
use ring::digest::{Context, SHA256};
use secrecy::ExposeSecret;

use crate::ports::{Remote, Wanted};
use crate::{Refusal, RemoteError};

/// Several of each, so that one damaged document is not taken for a wrong secret.
const CHUNKS: usize = 3;
const FILES: usize = 5;
/// The length of a chunk id that comes from an id key.
const KEYED_ID_LENGTH: usize = 67;

/// A few live documents of each kind.
pub(crate) struct Sample(Vec<RemoteDoc>);

impl Sample {
    pub async fn read(remote: &dyn Remote) -> Result<Self, RemoteError> {
        let (chunks, obfuscated, named) = tokio::try_join!(
            remote.list("h:+", Some("h:,"), CHUNKS),
            remote.list("f:", Some("f;"), FILES),
            remote.list("A", Some("["), FILES),
        )?;
        let ids = [chunks, obfuscated, named].into_iter().flatten().map(|(id, _)| id);
        let wanted: Vec<_> =
            ids.chain([DocId::new(DocId::SYNC_INFO)]).map(|id| (id, Wanted::Leaves)).collect();
        let mut docs = Vec::new();
        // Chunks can be megabytes each, and the remote bounds the size of an answer.
        for fetched in
            futures_util::future::join_all(wanted.chunks(CHUNKS).map(|few| remote.fetch(few, false))).await
        {
            match fetched {
                Err(RemoteError::TooLarge) => {}
                fetched => docs.extend(fetched?.into_iter().filter(|doc| !doc.tombstone)),
            }
        }
        Ok(Self(docs))
    }

    /// The format of a database whose devices never published theirs.
    pub fn infer(&self, mut format: Format) -> Format {
        format.encrypt |= self.0.iter().any(is_encrypted);
        format.obfuscate |= self.0.iter().any(|doc| doc.id.is_obfuscated());
        format.case_sensitive |=
            self.0.iter().any(|doc| doc.id.as_str().starts_with(|c: char| c.is_ascii_uppercase()));
        format
    }

    /// Whether anything here was encrypted under the database's salt.
    pub fn needs_salt(&self) -> bool {
        let texts = self.0.iter().flat_map(|doc| doc.body.0.values()).filter_map(|value| value.as_str());
        texts.into_iter().any(|text| text.starts_with("%=") || text.starts_with("/\\:%="))
    }

    /// Refuses secrets that the documents contradict, and tells whether they bear all of them out.
    pub fn prove(&self, codec: &Codec) -> Result<bool, Refusal> {
        let format = codec.format();
        let secret = self.0.iter().filter(|doc| is_encrypted(doc) || doc.id.is_obfuscated());
        // What is not encrypted says nothing about the passphrase.
        let attempts = secret.map(|doc| codec.decode(doc.clone()));
        let attempts: Vec<_> = attempts.filter(|attempt| *attempt != Err(DecodeError::Unencrypted)).collect();
        let decoded: Vec<&LocalDoc> = attempts.iter().flatten().collect();
        if format.encrypt && decoded.len() * 2 < attempts.len() {
            return Err(Refusal::WrongPassphrase);
        }
        let ids_match = self.ids_match(codec, &decoded);
        if ids_match == Some(false) {
            return Err(Refusal::WrongIds);
        }
        let passphrase_is_proved = !format.encrypt || !attempts.is_empty();
        // Under encryption the passphrase alone decides the ids, unless there is an id key.
        let ids_need_proof = format.independent_ids || (format.obfuscate && !format.encrypt);
        Ok(passphrase_is_proved && (ids_match.is_some() || !ids_need_proof))
    }

    fn ids_match(&self, codec: &Codec, decoded: &[&LocalDoc]) -> Option<bool> {
        let format = codec.format();
        let verdicts = decoded.iter().filter(|_| codec.can_derive_ids()).filter_map(|doc| match &doc.body {
            Entry::File(file) if format.obfuscate => Some(codec.is_addressed(&doc.id, &file.path)),
            Entry::Chunk(chunk)
                if format.independent_ids
                    && !format.obfuscate
                    && doc.id.as_str().len() == KEYED_ID_LENGTH =>
            {
                Some(codec.chunk_id(chunk) == ChunkId::from(doc.id.clone()))
            }
            _ => None,
        });
        verdicts.reduce(|one, other| one || other)
    }
}

fn is_encrypted(doc: &RemoteDoc) -> bool {
    matches!(doc.id.family(), Family::Chunk | Family::Control) && doc.body.0.get("e_") == Some(&true.into())
}

/// Stands for the secrets in a [`Membership`](crate::Membership), so that changed ones are proved again.
pub fn fingerprint(secrets: &Secrets, salt: Option<&str>) -> String {
    let passphrase = secrets.passphrase.as_ref().map(|passphrase| passphrase.expose_secret());
    let id_key = secrets.id_key.as_ref().map(|key| key.to_hex());
    let mut digest = Context::new(&SHA256);
    for part in [salt, id_key.as_deref(), passphrase] {
        digest.update(part.unwrap_or_default().as_bytes());
        digest.update(b"\0");
    }
    // Short on purpose: it notices a mistake, and is of little use to someone guessing the passphrase.
    STANDARD.encode(&digest.finish().as_ref()[..3])
}
