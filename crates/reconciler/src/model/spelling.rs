//! One name can be spelt in several ways. A disk keeps its own spelling, and a document has that of its id.

use std::borrow::Cow;

use codec::Codec;
use datastructure::DocId;
use unicode_normalization::UnicodeNormalization;

/// A path as Obsidian spells it: in NFC, and with ordinary spaces for those that do not break.
pub fn plain_spelling(path: &str) -> Cow<'_, str> {
    if path.is_ascii() { path.into() } else { path.replace(['\u{A0}', '\u{202F}'], " ").nfc().collect() }
}

/// Whether two paths differ at most in spelling. Going from one to the other is not a rename.
pub fn same_name(one: &str, other: &str) -> bool {
    one == other || plain_spelling(one) == plain_spelling(other)
}

/// Whether `path` is `place` or lies below it, however either is spelt. The empty place is the whole vault.
pub fn is_within(path: &str, place: &str) -> bool {
    let (path, place) = (plain_spelling(path), plain_spelling(place));
    place.is_empty()
        || path.strip_prefix(&*place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The spelling of `path` from which `id` is derived. Official peers skip a document that has another.
pub(crate) fn spelling_for(codec: &Codec, id: &DocId, path: String) -> String {
    if path.is_ascii() {
        return path;
    }
    let spellings =
        [plain_spelling(&path).into_owned(), path.clone(), path.nfc().collect(), path.nfd().collect()];
    spellings
        .into_iter()
        .find(|spelling| codec.doc_id_candidates(spelling).first() == Some(id))
        .unwrap_or(path)
}
