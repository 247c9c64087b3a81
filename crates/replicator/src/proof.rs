//! Trying the secrets on documents that are already there. The server holds no other proof of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use codec::{Codec, DecodeError, Format, Secrets};
use datastructure::{ChunkId, Entry, Family, LocalDoc, RemoteDoc};
use journal::pack::Damage;
use ring::digest::{Context, SHA256};
use secrecy::ExposeSecret;

use crate::Refusal;
use crate::bucket::packs::{self, Opened};
use crate::peers::greeting::Greeting;

/// The length of a chunk id that comes from an id key.
const KEYED_ID_LENGTH: usize = 67;

/// A few live documents of each kind, so that one damaged document is not taken for a wrong secret.
#[derive(Clone, Default)]
pub struct Sample {
    docs: Vec<RemoteDoc>,
    /// A bucket has these in their place: packs as they are stored, its salts, and the proof in its milestone.
    packs: Vec<Vec<u8>>,
    salts: Vec<Vec<u8>>,
    id_proof: Option<String>,
    /// Peers encrypt nothing, and prove their secrets with this.
    pub(crate) greeting: Option<Greeting>,
}

impl Sample {
    pub(crate) const CHUNKS: usize = 3;
    pub(crate) const FILES: usize = 5;

    pub(crate) fn of_packs(packs: Vec<Vec<u8>>, salts: Vec<Vec<u8>>, id_proof: Option<String>) -> Self {
        Self { packs, salts, id_proof, ..Self::default() }
    }

    pub(crate) fn of_peer(greeting: Greeting) -> Self {
        Self { greeting: Some(greeting), ..Self::default() }
    }

    /// Takes a live document, unless there are enough of its kind.
    pub fn offer(&mut self, doc: RemoteDoc) {
        let kind = |doc: &RemoteDoc| (doc.id.family(), doc.id.is_obfuscated(), is_encrypted(doc));
        let enough = if doc.id.family() == Family::Chunk { Self::CHUNKS } else { Self::FILES };
        if !doc.tombstone && self.docs.iter().filter(|held| kind(held) == kind(&doc)).count() < enough {
            self.docs.push(doc);
        }
    }

    /// The format of a database whose devices never published theirs.
    pub(crate) fn infer(&self, mut format: Format) -> Format {
        format.encrypt |= self.docs.iter().any(is_encrypted);
        format.encrypt |=
            !self.packs.is_empty() && self.packs.iter().all(|pack| journal::pack::records(pack).is_err());
        format.obfuscate |= self.docs.iter().any(|doc| doc.id.is_obfuscated());
        format.case_sensitive |=
            self.docs.iter().any(|doc| doc.id.as_str().starts_with(|c: char| c.is_ascii_uppercase()));
        format
    }

    /// Whether anything here was encrypted under the database's salt.
    pub(crate) fn needs_salt(&self) -> bool {
        let texts = self.docs.iter().flat_map(|doc| doc.body.0.values()).filter_map(|value| value.as_str());
        (!self.packs.is_empty() && self.salts.is_empty())
            || texts.into_iter().any(|text| text.starts_with("%=") || text.starts_with("/\\:%="))
    }

    /// Refuses secrets that the documents contradict, and tells whether they bear all of them out.
    pub(crate) fn prove(&self, codec: &Codec) -> Result<bool, Refusal> {
        let format = codec.format();
        let secret = self.docs.iter().filter(|doc| is_encrypted(doc) || doc.id.is_obfuscated());
        // What is not encrypted says nothing about the passphrase.
        let attempts = secret.map(|doc| codec.decode(doc.clone()));
        let attempts: Vec<_> = attempts.filter(|attempt| *attempt != Err(DecodeError::Unencrypted)).collect();
        let decoded: Vec<&LocalDoc> = attempts.iter().flatten().collect();
        if format.encrypt && decoded.len() * 2 < attempts.len() {
            return Err(Refusal::WrongPassphrase);
        }
        let (opens_a_pack, unpacked) = self.unpack(codec);
        if format.encrypt && !self.packs.is_empty() && !opens_a_pack {
            return Err(Refusal::WrongPassphrase);
        }
        let decoded: Vec<_> = decoded.into_iter().chain(&unpacked).collect();
        let by_proof = self.id_proof.as_ref().and_then(|proof| codec.matches_id_proof(proof));
        let ids_match = by_proof.or_else(|| self.ids_match(codec, &decoded));
        if ids_match == Some(false) {
            return Err(Refusal::WrongIds);
        }
        let passphrase_is_proved = !format.encrypt || !attempts.is_empty() || opens_a_pack;
        // Under encryption the passphrase alone decides the ids, unless there is an id key.
        let ids_need_proof = format.independent_ids || (format.obfuscate && !format.encrypt);
        Ok(passphrase_is_proved && (ids_match.is_some() || !ids_need_proof))
    }

    /// Whether any pack opens, and the documents of the first that has a file.
    fn unpack(&self, codec: &Codec) -> (bool, Vec<LocalDoc>) {
        let mut opens = false;
        for pack in &self.packs {
            let Opened { docs, damage } = packs::open(pack.clone(), codec, &self.salts);
            opens |= damage != Some(Damage::Undecryptable);
            if docs.iter().any(|doc| doc.body.as_file().is_some()) {
                return (true, docs);
            }
        }
        (opens, Vec::new())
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
