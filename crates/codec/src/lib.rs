//! The Self-hosted LiveSync wire format.
//!
//! This crate owns everything between a file's bytes and the documents on a server: splitting, chunk and path
//! ids, compression and end-to-end encryption. [`settings`] reads and writes the forms in which users pass a
//! configuration around. It opens no file or socket and reads no clock. Which documents to fetch, store or
//! send is for its callers to decide.
//!
//! It reads every form that an official release has written, and writes what current releases write.
//!
//! ```
//! use codec::{Assembler, Codec, Format, Secrets};
//! use datastructure::{Document, Entry, Metadata};
//!
//! let format = Format { encrypt: true, ..Format::default() };
//! let secrets = Secrets { passphrase: Some("correct horse".into()), id_key: None };
//! let codec = Codec::new(format, secrets, Some("AQgPFh0kKzI5QEdOVVxjanF4f4aNlJuiqbC3vsXM09o="))?;
//!
//! let (path, content) = ("Hello.md", b"Hello, world!\n");
//! let metadata =
//!     Metadata { path: path.into(), kind: codec::content_kind(path), size: 14, ..Metadata::default() };
//! let (mut assembler, mut assembled) = (Assembler::new(&metadata), Vec::new());
//!
//! for piece in codec.split(path, metadata.size, &content[..]) {
//!     let codec::Piece { id, chunk } = piece?;
//!     let history = codec.chunk_history(&id, &chunk);
//!     let local = Document { id: id.into(), history, tombstone: false, body: Entry::Chunk(chunk) };
//!     let remote = codec.encode(local)?;
//!     assert_eq!(remote.body.0["e_"], true);
//!
//!     if let Entry::Chunk(chunk) = codec.decode(remote)?.body {
//!         assembler.push(&chunk.data, &mut assembled)?;
//!     }
//! }
//! assembler.finish()?;
//! assert_eq!(assembled, content);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assemble;
mod chunk_id;
mod cipher;
mod codec;
mod compression;
mod decode;
mod doc_id;
mod encode;
mod format;
mod mix;
mod pack;
mod secrets;
pub mod settings;
mod split;
mod text;
mod version;

pub use assemble::{AssembleError, Assembled, Assembler, BOM, inline_pieces};
pub use codec::Codec;
pub use decode::{DecodeError, is_unencrypted};
pub use encode::EncodeError;
pub use format::{Cipher, Format, FormatError, HashAlgorithm};
pub use mix::room_password;
pub use secrets::{IdKey, KeyError, Secrets};
pub use split::{Piece, SplitError, content_kind};
pub use version::{VersionError, judge_version};
