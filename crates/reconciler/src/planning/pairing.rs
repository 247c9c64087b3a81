//! Telling which of the files that appeared is one that vanished. It does no I/O.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// A file that vanished or appeared. `C` identifies its content.
pub(crate) struct End<'a, C> {
    pub path: &'a str,
    pub content: Option<C>,
    /// See [`Found::identity`](crate::ports::Found::identity).
    pub identity: Option<u64>,
    /// The modification time in Unix milliseconds, which a move does not change.
    pub mtime: i64,
}

/// What became of a file that vanished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Deleted,
    /// It is the new file with this index.
    Moved(usize),
    /// The new file with this index has its identity. That is a move if enough of the content is the same.
    SameIdentity(usize),
    /// The new file with this index has its name. That may be a move if enough of the content is the same.
    SameName(usize),
    /// It may have been moved, but there are several candidates or too little evidence.
    Unclear,
}

/// The fate of each file in `gone`.
///
/// Equal content and names are not enough, since two notes made from one template have them. The time must agree too.
pub(crate) fn pair<C: Copy + Eq + Hash>(gone: &[End<C>], new: &[End<C>]) -> Vec<Fate> {
    let mut pairs = Pairs { gone, new, fates: vec![Fate::Deleted; gone.len()], taken: HashSet::new() };
    pairs.by(|end| end.identity, Fate::SameIdentity);
    // Files with the same name and content may differ only in their parent folder, so try that first.
    for parts in [2, 1] {
        pairs.by(|end| Some((end.content?, end.mtime, last_parts(end.path, parts))), Fate::Moved);
    }
    pairs.by(|end| Some((end.content?, end.mtime)), Fate::Moved);
    pairs.by(|end| Some((end.content?, last_parts(end.path, 1))), |_| Fate::Unclear);
    let unclear: Vec<_> = pairs.fates.iter().map(|fate| *fate == Fate::Unclear).collect();
    pairs.by(|end| Some(last_parts(end.path, 1)), Fate::SameName);
    let combine = |(fate, was_unclear): (Fate, bool)| match fate {
        Fate::Unclear if !was_unclear => Fate::Deleted,
        Fate::SameName(_) if was_unclear => Fate::Unclear,
        fate => fate,
    };
    pairs.fates.into_iter().zip(unclear).map(combine).collect()
}

struct Pairs<'a, C> {
    gone: &'a [End<'a, C>],
    new: &'a [End<'a, C>],
    fates: Vec<Fate>,
    taken: HashSet<usize>,
}

impl<'a, C> Pairs<'a, C> {
    /// Pairs the files that are the only ones left with their key.
    fn by<K: Eq + Hash>(&mut self, key: impl Fn(&End<'a, C>) -> Option<K>, fate: fn(usize) -> Fate) {
        let mut groups: HashMap<K, (Vec<usize>, Vec<usize>)> = HashMap::new();
        for (index, end) in self.gone.iter().enumerate() {
            if let Some(key) = key(end).filter(|_| matches!(self.fates[index], Fate::Deleted | Fate::Unclear))
            {
                groups.entry(key).or_default().0.push(index);
            }
        }
        for (index, end) in self.new.iter().enumerate().filter(|(index, _)| !self.taken.contains(index)) {
            if let Some((_, new)) = key(end).and_then(|key| groups.get_mut(&key)) {
                new.push(index);
            }
        }
        for (gone, new) in groups.into_values() {
            match (&gone[..], &new[..]) {
                (_, []) => {}
                ([gone], [new]) => {
                    self.fates[*gone] = fate(*new);
                    self.taken.insert(*new);
                }
                _ => gone.into_iter().for_each(|gone| self.fates[gone] = Fate::Unclear),
            }
        }
    }
}

fn last_parts(path: &str, count: usize) -> &str {
    path.rmatch_indices('/').nth(count - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;

    /// Each file is `PATH CONTENT MTIME`, and perhaps its identity.
    fn ends(text: &str) -> Vec<End<'_, &str>> {
        let files = text.split(", ").map(|file| file.split(' ').collect::<Vec<_>>());
        files
            .map(|file| End {
                path: file[0],
                content: Some(file[1]),
                identity: file.get(3).map(|number| number.parse().unwrap()),
                mtime: file[2].parse().unwrap(),
            })
            .collect()
    }

    #[test]
    fn a_move_keeps_the_identity_or_else_the_content_and_the_time() {
        for (gone, new, fates) in [
            ("in/a.md x 1", "out/a.md x 2", &[Unclear][..]),
            ("a.md x 1 7", "b.md x 1 8, c.md y 2 7", &[SameIdentity(1)]),
            ("a.md x 1", "b.md y 1, c.md x 1", &[Moved(1)]),
            ("monday.md x 1", "tuesday.md x 2", &[Deleted]),
            ("in/a.md x 1", "out/a.md y 2", &[SameName(0)]),
            ("in/a.md x 1", "one/a.md y 2, two/a.md z 2", &[Deleted]),
            ("in/a.md x 1", "one/a.md x 1, two/a.md x 1", &[Unclear]),
            ("in/a.md x 1", "one/a.md x 2, two/a.md x 1", &[Moved(1)]),
            ("a.md x 1, b.md x 1", "c.md x 1", &[Unclear, Unclear]),
            ("in/a.md x 1, in/b.md x 1", "out/b.md x 1, out/a.md x 1", &[Moved(1), Moved(0)]),
            ("in/p/i.md x 1, in/q/i.md x 1", "out/q/i.md x 1, out/p/i.md x 1", &[Moved(1), Moved(0)]),
        ] {
            assert_eq!(pair(&ends(gone), &ends(new)), fates, "{gone} to {new}");
        }
    }
}
