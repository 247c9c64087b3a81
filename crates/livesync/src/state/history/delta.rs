//! One text, written as parts of another and what that lacks.

use std::collections::HashMap;

use reconciler::ContentKey;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A shared stretch is always found if it has twice this many bytes.
const BLOCK: usize = 16;

/// This is a stored format: postcard writes its fields by position.
#[derive(Serialize, Deserialize)]
pub(super) struct Delta {
    /// The text that it copies from.
    pub source: ContentKey,
    /// Each is bytes of its own, and then the start and the length of a part of the source.
    parts: Vec<(Vec<u8>, usize, usize)>,
    checksum: u64,
}

impl Delta {
    pub fn new(text: &[u8], key: ContentKey, source: &[u8]) -> Self {
        let blocks: HashMap<_, _> = source.chunks_exact(BLOCK).zip(0..source.len() / BLOCK).rev().collect();
        let (mut parts, mut done, mut at, mut source_end) = (Vec::new(), 0, 0, 0);
        while let Some(block) = text.get(at..at + BLOCK) {
            // A text may repeat itself, so the place where the last copy would have gone on is tried too.
            let places =
                [Some(source_end + at - done), Some(source_end), blocks.get(block).map(|n| n * BLOCK)];
            let shared = |start: usize| shared_length(text[at..].iter(), source.iter().skip(start));
            let best = places.into_iter().flatten().map(|start| (shared(start), start)).max();
            let Some((length @ BLOCK.., start)) = best else {
                at += 1;
                continue;
            };
            let earlier = shared_length(text[done..at].iter().rev(), source[..start].iter().rev());
            parts.push((text[done..at - earlier].to_vec(), start - earlier, earlier + length));
            (done, at, source_end) = (at + length, at + length, start + length);
        }
        parts.push((text[done..].to_vec(), 0, 0));
        Self { source: key, parts, checksum: xxh3_64(text) }
    }

    /// `None` if `source` is not what it was made from.
    pub fn apply(&self, source: &[u8]) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(source.len());
        for (own, start, length) in &self.parts {
            text.extend_from_slice(own);
            text.extend_from_slice(source.get(*start..)?.get(..*length)?);
        }
        (xxh3_64(&text) == self.checksum).then_some(text)
    }
}

fn shared_length<'a>(one: impl Iterator<Item = &'a u8>, other: impl Iterator<Item = &'a u8>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), ..ProptestConfig::default() })]

        #[test]
        fn a_delta_gives_the_text_back_and_costs_about_what_changed(
            source in vec(any::<u8>(), 0..5_000),
            edits in vec((any::<Index>(), 0..200usize, vec(any::<u8>(), 0..200)), 0..5),
        ) {
            let (mut text, mut allowed) = (source.clone(), 80);
            for (at, removed, inserted) in edits {
                let at = at.index(text.len() + 1);
                allowed += inserted.len() + 2 * BLOCK + 8;
                text.splice(at..text.len().min(at + removed), inserted);
            }
            let delta = Delta::new(&text, ContentKey::of(&Default::default()), &source);
            prop_assert!(postcard::to_stdvec(&delta).unwrap().len() <= allowed);
            prop_assert_eq!(delta.apply(&source), Some(text));
        }
    }

    #[test]
    fn another_source_is_noticed() {
        let delta = Delta::new(&[7; 100], ContentKey::of(&Default::default()), &[7; 100]);
        assert_eq!((delta.apply(&[8; 100]), delta.apply(&[7; 50])), (None, None));
    }
}
