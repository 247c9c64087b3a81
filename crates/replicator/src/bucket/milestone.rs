//! What a bucket's milestone says of its format.

use codec::{Codec, Format};
use datastructure::{ChunkVersions, DocId, Document, History, Milestone, RemoteBody, RemoteDoc};

use crate::admission::version_info;
use crate::control::fields;

const ID_PROOF: &str = "encrypted_id_derivation_proof";
const NFC: i64 = 4;

/// The range that every node of a vault in this format must claim.
pub(crate) fn chunk_versions(format: &Format) -> ChunkVersions {
    let (min, max) = match () {
        () if format.nfc => (NFC, NFC),
        () if format.has_keyed_ids() => (3, 3),
        () => (0, 2),
    };
    ChunkVersions { min, max, current: max, ..ChunkVersions::default() }
}

/// Whether an accepted node derives its ids from paths in NFC.
pub(crate) fn claims_nfc(milestone: &Milestone) -> bool {
    let mut ranges = milestone.accepted_nodes.iter().filter_map(|node| milestone.node_chunk_info.get(node));
    ranges.any(|range| range.min == NFC)
}

/// The first revision of a version document that declares this format's features.
pub(super) fn version_document(format: &Format) -> RemoteDoc {
    let body = RemoteBody(fields(&version_info(format)));
    Document { id: DocId::new(DocId::VERSION), history: History::root([1; 16]), tombstone: false, body }
}

pub(crate) fn id_proof(milestone: &Milestone) -> Option<&str> {
    milestone.unknown.get(ID_PROOF)?.as_str()
}

/// Makes a milestone one that official peers accept in a bucket, or else in a CouchDB.
pub fn adapt_milestone(milestone: &mut Milestone, codec: &Codec, is_for_bucket: bool) {
    let versions = crate::milestone::chunk_versions(codec.format(), is_for_bucket);
    milestone.node_chunk_info.values_mut().for_each(|range| range.clone_from(&versions));
    if let Some(preferred) = milestone.tweak_values.get_mut(Milestone::PREFERRED) {
        preferred.insert("pathNormalizationVersion".to_owned(), u8::from(codec.format().nfc).into());
        preferred.extend(is_for_bucket.then(|| ("encryptInternalMetadata".to_owned(), false.into())));
    }
    milestone.unknown.remove(ID_PROOF);
    let proof = is_for_bucket.then(|| codec.id_proof()).flatten();
    milestone.unknown.extend(proof.map(|proof| (ID_PROOF.to_owned(), proof.into())));
}
