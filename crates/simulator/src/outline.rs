//! Task lists that several people keep together, and a model of exactly what they mean by their edits.
//!
//! No two edits overlap, because each line has one owner at a time. Someone else may take a line over only on seeing
//! it in a state that it never had before, which proves that they have seen every change to it. So the last change
//! to a line is what its users mean, however the devices sync.

use std::collections::BTreeSet;

use datastructure::VaultPath;
use fastrand::Rng;

use crate::user::lines;
use crate::vault::Files;

pub const NOTES: usize = 2;
const FOLDERS: [&str; 3] = ["lists/inbox", "lists/doing", "lists/archive"];

#[derive(Default)]
pub struct Outlines {
    pub items: Vec<Item>,
    /// The folder that each note was last moved to. Only the user with the note's number moves it.
    folders: [usize; NOTES],
    /// Pairs of items that one writer put in this order.
    pub order: BTreeSet<(usize, usize)>,
    /// Pairs of which the first was added in sight of the second.
    in_sight: BTreeSet<(usize, usize)>,
    /// Pairs that someone has seen in this order.
    seen: BTreeSet<(usize, usize)>,
}

/// One line of a list, as it is meant to be.
pub struct Item {
    pub note: usize,
    pub parent: Option<usize>,
    pub is_present: bool,
    /// An item that takes subtasks is never deleted, since that would overlap with adding one.
    takes_subtasks: bool,
    wording: usize,
    is_ticked: bool,
    was_ever_ticked: bool,
    owner: usize,
    /// Whether the line has never been as it is now.
    is_in_a_new_state: bool,
    writer: usize,
    /// The item above it when it was deleted.
    stood_below: Option<usize>,
}

/// A note as one user has it on the screen.
struct View {
    note: usize,
    user: usize,
    heading: Vec<String>,
    rows: Vec<(usize, String)>,
}

/// The part of a note that nobody edits.
pub fn heading(note: usize) -> Vec<String> {
    let paragraphs = (0..6).flat_map(|number| {
        [format!("Paragraph {number} of list {note} says what the tasks below are for."), String::new()]
    });
    let top = ["---", "tags: [tasks]", "---", &format!("# List {note}"), ""].map(str::to_owned);
    top.into_iter().chain(paragraphs).collect()
}

/// The note that a path is a copy of.
pub fn note_of(path: &str) -> Option<usize> {
    (0..NOTES).find(|note| path.starts_with("lists/") && path.contains(&format!("/list-{note}")))
}

/// Every path that a note can be moved to.
pub fn places_of(path: &VaultPath) -> Option<Vec<VaultPath>> {
    let name = note_of(path.as_str()).and(path.as_str().rsplit('/').next())?;
    FOLDERS.iter().map(|folder| VaultPath::new(&format!("{folder}/{name}")).ok()).collect()
}

/// The item that a line stands for.
pub fn item_of(line: &str) -> Option<usize> {
    line.split_once("] task ")?.1.get(..4)?.parse().ok()
}

impl Outlines {
    /// Writes the first version of each note.
    pub fn create(&mut self, files: &mut Files, random: &mut Rng) {
        for note in 0..NOTES {
            let mut view = View { note, user: 0, heading: heading(note), rows: Vec::new() };
            // This one is never deleted, so that the list never ends.
            let first = self.new_item(&view, None, true);
            self.place(&mut view, first, 0);
            for _ in 0..random.usize(..5) {
                self.add(&mut view, random);
            }
            if let Ok(path) = VaultPath::new(&self.path(note)) {
                files.write(&path, view.bytes(), files.now_ms());
            }
        }
    }

    /// Where a note is meant to be.
    pub fn path(&self, note: usize) -> String {
        format!("{}/list-{note}.md", FOLDERS[self.folders[note]])
    }

    /// An item's line as it is meant to be.
    pub fn line(&self, number: usize) -> String {
        let Item { parent, is_ticked, wording, .. } = self.items[number];
        let (indent, tick) = (if parent.is_some() { "\t" } else { "" }, if is_ticked { 'x' } else { ' ' });
        // Lines that differ in one word only would look like edits of each other.
        let mut random = Rng::with_seed(number as u64);
        let words: String = (0..30).map(|at| if at % 6 == 0 { ' ' } else { random.lowercase() }).collect();
        format!("{indent}- [{tick}] task {number:04} in wording {wording}{words}")
    }

    /// Notes the order in which someone has seen a list.
    pub fn see(&mut self, numbers: &[usize]) {
        for (index, first) in numbers.iter().enumerate() {
            self.seen.extend(numbers[index + 1..].iter().map(|second| (*first, *second)));
        }
    }

    /// Whether merges have put an item on both sides of one that was added at the same time. Nothing in the text says
    /// which order is right, so a line that is then added between the two has no place that is right on every device.
    pub fn has_no_fixed_place(&self, number: usize) -> bool {
        (0..self.items.len()).any(|other| {
            let pairs = [(number, other), (other, number)];
            pairs.iter().all(|pair| self.seen.contains(pair) && !self.in_sight.contains(pair))
        })
    }

    /// Makes one change, and describes it.
    pub fn act(&mut self, user: usize, files: &mut Files, random: &mut Rng) -> String {
        if files.open.is_some() && random.bool() {
            return self.use_open_file(user, files, random);
        }
        let note = random.usize(..NOTES);
        let name = format!("/list-{note}.md");
        let copies: Vec<_> = files.files.iter().filter(|(path, _)| path.as_str().ends_with(&name)).collect();
        // A move arrives in two steps, and nobody works on a note between them.
        let [(path, (bytes, stat))] = copies[..] else { return format!("waits for list {note}") };
        let (path, mut view) = (path.clone(), View::of(note, user, bytes));
        self.see(&view.rows.iter().map(|(number, _)| *number).collect::<Vec<_>>());
        let done = match random.u32(..16) {
            0 if user == note && path.as_str() == self.path(note) => {
                self.folders[note] = (self.folders[note] + random.usize(1..FOLDERS.len())) % FOLDERS.len();
                if let Ok(target) = VaultPath::new(&self.path(note)) {
                    files.rename(&path, &target);
                }
                return format!("moves {path} to {}", self.path(note));
            }
            1 | 2 if files.open.is_none() => {
                files.open = Some(stat.inode);
                return format!("starts a program that appends to {path}");
            }
            3..=5 => self.put_back(&mut view),
            6..=12 => self.change(&mut view, random),
            _ => None,
        };
        let done = done.unwrap_or_else(|| self.add(&mut view, random));
        files.write(&path, view.bytes(), files.now_ms());
        let rows: Vec<_> = view.rows.iter().map(|(number, _)| number.to_string()).collect();
        format!("{done} in {path}, which has {}", rows.join(" "))
    }

    /// A program that keeps a note open writes to the file that it opened, wherever that is by now.
    fn use_open_file(&mut self, user: usize, files: &mut Files, random: &mut Rng) -> String {
        if random.u32(..4) == 0 {
            files.open = None;
            return "ends the program that appends".to_owned();
        }
        let bytes = files.read_open();
        let is_its_note = |note: &usize| lines(&bytes).starts_with(&heading(*note));
        let Some(note) = (0..NOTES).find(is_its_note) else {
            // Whatever it writes now is lost, as the verdict will find.
            return format!(
                "appends {} to a file that is gone",
                self.new_item(&View::of(0, user, &[]), None, false)
            );
        };
        let mut view = View::of(note, user, &bytes);
        let (number, end) = (self.new_item(&view, None, false), view.rows.len());
        self.place(&mut view, number, end);
        files.write_open(view.bytes());
        format!("appends {number} to list {note} through its open file")
    }

    fn add(&mut self, view: &mut View, random: &mut Rng) -> String {
        let index = random.usize(..=view.rows.len());
        let is_subtask = |index: usize| view.rows.get(index).is_some_and(|(_, line)| line.starts_with('\t'));
        let above = (0..index).rev().find(|index| !is_subtask(*index)).map(|index| view.rows[index].0);
        let parent =
            above.filter(|above| is_subtask(index) || (self.items[*above].takes_subtasks && random.bool()));
        let number = self.new_item(view, parent, parent.is_none() && random.u32(..3) == 0);
        self.place(view, number, index);
        format!("adds {number}")
    }

    /// Ticks, unticks, rewords or deletes a line. People mostly go back to what they touched last.
    fn change(&mut self, view: &mut View, random: &mut Rng) -> Option<String> {
        let may_change = |index: &usize| {
            let ((number, line), item) = (&view.rows[*index], &self.items[view.rows[*index].0]);
            item.is_present
                && *line == self.line(*number)
                && (item.owner == view.user || item.is_in_a_new_state)
        };
        let mut indices: Vec<_> = (0..view.rows.len()).filter(may_change).collect();
        if random.bool() {
            indices.retain(|index| self.items[view.rows[*index].0].owner == view.user);
        }
        let index = random.choice(indices)?;
        let number = view.rows[index].0;
        let item = &mut self.items[number];
        item.owner = view.user;
        let verb = match random.u32(..5) {
            0 | 1 if !item.takes_subtasks => {
                (item.is_present, item.is_in_a_new_state) = (false, false);
                item.stood_below = index.checked_sub(1).map(|above| view.rows[above].0);
                view.rows.remove(index);
                return Some(format!("deletes {number}"));
            }
            2 => {
                item.wording += 1;
                (item.was_ever_ticked, item.is_in_a_new_state) = (item.is_ticked, true);
                "rewords"
            }
            _ => {
                item.is_ticked = !item.is_ticked;
                item.is_in_a_new_state = !std::mem::replace(&mut item.was_ever_ticked, true);
                if item.is_ticked { "ticks" } else { "unticks" }
            }
        };
        view.rows[index].1 = self.line(number);
        Some(format!("{verb} {number}"))
    }

    /// Undoes a deletion, if the line's place can still be seen.
    fn put_back(&mut self, view: &mut View) -> Option<String> {
        let position = |number: usize| view.rows.iter().position(|(other, _)| *other == number);
        let (number, index) = self.items.iter().enumerate().rev().find_map(|(number, item)| {
            let is_due = item.note == view.note && item.owner == view.user && !item.is_present;
            let index = item.stood_below.map_or(Some(0), |above| Some(position(above)? + 1))?;
            let would_adopt = item.parent.is_none()
                && view.rows.get(index).is_some_and(|(below, _)| self.items[*below].parent.is_some());
            (is_due && position(number).is_none() && !would_adopt).then_some((number, index))
        })?;
        self.place(view, number, index);
        Some(format!("puts back {number}"))
    }

    fn new_item(&mut self, view: &View, parent: Option<usize>, takes_subtasks: bool) -> usize {
        self.items.push(Item {
            note: view.note,
            parent,
            is_present: true,
            takes_subtasks,
            wording: 0,
            is_ticked: false,
            was_ever_ticked: false,
            owner: view.user,
            is_in_a_new_state: true,
            writer: view.user,
            stood_below: None,
        });
        self.items.len() - 1
    }

    fn place(&mut self, view: &mut View, number: usize, index: usize) {
        // A line that is put back may never have been seen to go, so its place says nothing new.
        let is_new = std::mem::replace(&mut self.items[number].is_present, true);
        for pairs in [&mut self.order, &mut self.in_sight] {
            pairs.retain(|(first, second)| *first != number && *second != number);
        }
        self.in_sight.extend(view.rows.iter().filter(|_| is_new).map(|(other, _)| (number, *other)));
        if !is_new {
            self.items[number].writer = usize::MAX;
        }
        for (row, (other, _)) in view.rows.iter().enumerate() {
            if is_new && self.items[*other].writer == view.user && self.items[*other].is_present {
                self.order.insert(if row < index { (*other, number) } else { (number, *other) });
            }
        }
        view.rows.insert(index, (number, self.line(number)));
    }
}

impl View {
    fn of(note: usize, user: usize, bytes: &[u8]) -> Self {
        let (rows, heading): (Vec<_>, _) = lines(bytes).into_iter().partition(|line| item_of(line).is_some());
        let rows = rows.into_iter().filter_map(|line| Some((item_of(&line)?, line))).collect();
        Self { note, user, heading, rows }
    }

    fn bytes(&self) -> Vec<u8> {
        let lines = self.heading.iter().chain(self.rows.iter().map(|(_, line)| line));
        lines.flat_map(|line| line.bytes().chain([b'\n'])).collect()
    }
}
