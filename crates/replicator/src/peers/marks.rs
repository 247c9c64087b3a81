//! The marks that peers keep here. A peer that does not find its mark reads this replica from the start.

use datastructure::Fields;
use serde::{Deserialize, Serialize};

use super::Home;
use super::feed::Position;
use crate::StorageError;

/// A peer gets a new mark each time that it is set up. The oldest makes room.
const MARKS_PER_NAME: usize = 8;
/// Begins the note that holds one peer's marks.
const NOTE: &str = "marks/";

/// Makes each peer read this replica from the start in its next pull.
pub(super) fn void_all(home: &Home) -> Result<(), StorageError> {
    home.feed.notes(NOTE)?.iter().try_for_each(|name| {
        Marks { home, name }.change(|marks| marks.iter_mut().for_each(|mark| mark.is_void = true))
    })
}

#[derive(Serialize, Deserialize)]
struct Mark {
    id: String,
    doc: Fields,
    /// The furthest place in the feed that was given out under it.
    served: u64,
    /// Whether the next pull must not find it. Removing it at once would break a pull that is under way.
    #[serde(default)]
    is_void: bool,
}

/// Those of one peer. No other peer can reach them.
pub(super) struct Marks<'a> {
    pub home: &'a Home,
    pub name: &'a str,
}

impl Marks<'_> {
    pub fn get(&self, id: &str) -> Result<Option<Fields>, StorageError> {
        self.change(|marks| {
            marks.retain(|mark| mark.id != id || !mark.is_void);
            marks.iter().find(|mark| mark.id == id).map(|mark| mark.doc.clone())
        })
    }

    pub fn put(&self, id: &str, doc: Fields) -> Result<(), StorageError> {
        self.change(|marks| {
            let old = marks.extract_if(.., |mark| mark.id == id).last();
            let old = old.filter(|old| old.doc.get("mark") == doc.get("mark"));
            let (served, is_void) = old.map_or((0, false), |old| (old.served, old.is_void));
            marks.insert(0, Mark { id: id.to_owned(), doc, served, is_void });
            marks.truncate(MARKS_PER_NAME);
        })
    }

    /// Notes a page from `since` to `end`, and tells whether it may be sent.
    ///
    /// If `since` was never given out, this store has been restored from an older copy, and the peer would skip the
    /// changes that took those numbers again. Its mark is then removed.
    pub fn serve(&self, id: &str, since: Position, end: Position) -> Result<bool, StorageError> {
        self.change(|marks| {
            let Some(index) = marks.iter().position(|mark| mark.id == id) else { return true };
            let served = Position::from_number(marks[index].served);
            let was_given_out = served.join(since) == served;
            match was_given_out {
                true => marks[index].served = served.join(end).number(),
                false => drop(marks.remove(index)),
            }
            was_given_out
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<Mark>) -> T) -> Result<T, StorageError> {
        let (_turn, note) = (self.home.marks.lock(), format!("{NOTE}{}", super::folded(self.name)));
        let mut marks = self.home.note(&note)?.unwrap_or_default();
        let outcome = change(&mut marks);
        self.home.set_note(&note, &marks).map(|()| outcome)
    }
}
