//! What differs between operating systems.

use std::fs::File;
use std::ops::Range;

/// Drops these bytes from the system's cache, unless they are waiting to be written.
#[cfg(target_os = "linux")]
pub(crate) fn uncache(file: &File, bytes: Range<u64>) {
    if let Some(length) = std::num::NonZeroU64::new(bytes.end - bytes.start) {
        // It is only advice.
        let _ = rustix::fs::fadvise(file, bytes.start, Some(length), rustix::fs::Advice::DontNeed);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn uncache(_: &File, _: Range<u64>) {}
