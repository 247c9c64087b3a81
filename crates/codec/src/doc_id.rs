use datastructure::{DocId, Namespace};
use ring::digest::{SHA256, digest};
use ring::hmac;
use unicode_normalization::UnicodeNormalization;

use crate::{Codec, Format, IdKey};

impl Codec {
    /// The id that a new document gets, which is the one that the plug-in would give it.
    ///
    /// If paths are obfuscated and [`Self::can_derive_ids`] is false, the id names nothing on the server, and
    /// [`Self::encode`] refuses every live file.
    pub fn doc_id(&self, prefixed_path: &str) -> DocId {
        self.exact_id(&plug_in_spelling(prefixed_path))
    }

    /// Every id under which a file of this spelling may be stored, that of the exact spelling first.
    ///
    /// The plug-in normalises a path before it derives the id and the official CLI does not, so one name can
    /// have several ids.
    pub fn doc_id_candidates(&self, prefixed_path: &str) -> Vec<DocId> {
        let mut spellings = vec![prefixed_path.to_owned(), plug_in_spelling(prefixed_path)];
        if !prefixed_path.is_ascii() {
            spellings.extend([prefixed_path.nfc().collect(), prefixed_path.nfd().collect()]);
        }
        spellings.dedup();

        let usual = spellings.iter().map(|spelling| self.exact_id(spelling));
        // One official code path leaves the prefix out of the derivation.
        let hidden = Namespace::Hidden.prefix();
        let unprefixed = spellings.iter().filter_map(|spelling| spelling.strip_prefix(hidden));
        let second_form = unprefixed.map(|path| DocId::new(format!("{hidden}{}", self.exact_id(path))));

        let mut ids = Vec::new();
        for id in usual.chain(second_form) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids
    }

    /// Whether this id is one under which a file of this path may be stored.
    ///
    /// An obfuscated id cannot be checked without the id key. It then passes if its namespace is right.
    pub fn is_addressed(&self, id: &DocId, prefixed_path: &str) -> bool {
        if self.guesses_doc_ids() {
            return id.is_obfuscated()
                && Namespace::split(id.as_str()).0 == Namespace::split(prefixed_path).0;
        }
        self.doc_id_candidates(prefixed_path).contains(id)
    }

    /// Whether this is the id that the path would have if the database told letter cases apart, although it does not.
    pub fn is_case_twin(&self, id: &DocId, prefixed_path: &str) -> bool {
        !self.is_addressed(id, prefixed_path) && *id == self.id_with_case(prefixed_path, true)
    }

    pub(crate) fn guesses_doc_ids(&self) -> bool {
        self.format.obfuscate && !self.can_derive_ids()
    }

    fn exact_id(&self, path: &str) -> DocId {
        self.id_with_case(path, self.format.case_sensitive)
    }

    fn id_with_case(&self, path: &str, keeps_case: bool) -> DocId {
        if path.starts_with("f:") {
            return DocId::new(path);
        }
        let composed = (self.format.nfc && !path.is_ascii()).then(|| path.nfc().collect::<String>());
        let name = composed.as_deref().unwrap_or(path);
        let name = if keeps_case { name.to_owned() } else { name.to_lowercase() };
        let hash = match &self.obfuscation {
            // CouchDB reserves ids that begin with an underscore.
            Obfuscation::Off if name.starts_with('_') => return DocId::new(format!("/{name}")),
            Obfuscation::Off => return DocId::new(name),
            Obfuscation::Passphrase(hashed) => {
                hex::encode(digest(&SHA256, format!("{hashed}:{name}").as_bytes()))
            }
            Obfuscation::IdKey(key) => hex::encode(hmac::sign(
                key,
                format!("self-hosted-livesync:id-v1:document\0{name}").as_bytes(),
            )),
        };
        DocId::new(format!("{}f:{hash}", Namespace::split(path).0.prefix()))
    }
}

/// What hides a path in its id.
pub(crate) enum Obfuscation {
    Off,
    /// The SHA-256 of the passphrase, in hex.
    Passphrase(String),
    IdKey(hmac::Key),
}

impl Obfuscation {
    pub(crate) fn new(format: &Format, passphrase: Option<&str>, id_key: Option<&IdKey>) -> Self {
        match (passphrase.filter(|_| format.obfuscate), id_key) {
            (None, _) => Self::Off,
            (Some(passphrase), None) => Self::Passphrase(hex::encode(digest(&SHA256, passphrase.as_bytes()))),
            (Some(_), Some(key)) => Self::IdKey(key.hmac()),
        }
    }
}

/// What Obsidian's `normalizePath` makes of the part after the prefix.
fn plug_in_spelling(prefixed_path: &str) -> String {
    let (namespace, path) = Namespace::split(prefixed_path);
    let segments: Vec<_> = path.split(['/', '\\']).filter(|segment| !segment.is_empty()).collect();
    let tidy = [namespace.prefix(), &segments.join("/")].concat();
    if tidy.is_ascii() { tidy } else { tidy.replace(['\u{A0}', '\u{202F}'], " ").nfc().collect() }
}
