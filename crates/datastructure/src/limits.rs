//! Bounds on what a server may send, set well above what real vaults hold.

/// Bytes in one feed row or document. CouchDB's own default is 8 MB; self-hosted set-ups raise it to 50 MB.
pub const DOCUMENT_BYTES: usize = 64 << 20;

/// Bytes in one decompressed piece. The largest preset makes pieces of about 8 MB in Base64.
pub const PIECE_BYTES: usize = 32 << 20;

/// Chunks in one file: about 25 GB at the default chunk size.
pub const CHILDREN: usize = 500_000;

/// Revision ids kept on each branch, as CouchDB does by default.
pub const REVISIONS: usize = 1_000;
