//! What people do to their files. Every line that they write is unique, so that its fate can be followed.

use std::collections::BTreeSet;

use datastructure::VaultPath;
use fastrand::Rng;

use crate::vault::Files;

const NAMES: [&str; 7] = ["a.md", "A.md", "b.md", "d/c.md", "D/c.md", "p.png", "d/q.png"];

#[derive(Default)]
pub struct Users {
    /// The lines that were saved, and that nobody who saw them has removed.
    pub owed: BTreeSet<String>,
    written: usize,
    /// Every content that was ever saved. Saving one again needs chunks that may have been collected.
    earlier: Vec<Vec<u8>>,
}

pub fn lines(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).lines().map(str::to_owned).collect()
}

impl Users {
    /// Someone has seen this content, and removed it.
    pub fn release(&mut self, bytes: &[u8]) {
        lines(bytes).iter().for_each(|line| _ = self.owed.remove(line));
    }

    /// Makes one change, and describes it.
    pub fn act(&mut self, files: &mut Files, random: &mut Rng) -> String {
        let name = |random: &mut Rng| VaultPath::new(NAMES[random.usize(..NAMES.len())]).ok();
        let (Some(path), Some(target)) = (name(random), name(random)) else { return String::new() };
        let existing = |path: &VaultPath| {
            files.files.keys().find(|known| known.as_str().eq_ignore_ascii_case(path.as_str())).cloned()
        };
        let (path, occupant) = (existing(&path).unwrap_or(path), existing(&target));
        let Some((old, stat)) = files.files.get(&path).cloned() else {
            let text: Vec<_> = (0..random.usize(1..8)).map(|_| self.new_line(random)).collect();
            return self.save(files, &path, text, files.now_ms());
        };
        let mut text = lines(&old);
        let place = random.usize(..text.len().max(1));
        match random.u32(..16) {
            0 | 1 => {
                self.release(&old);
                files.files.remove(&path);
                return format!("deletes {path}");
            }
            2 | 3
                if !files.files.contains_key(&target)
                    && occupant.as_ref().is_none_or(|occupant| *occupant == path) =>
            {
                // Between file systems a move is a copy.
                if random.bool() {
                    files.rename(&path, &target);
                } else {
                    files.files.remove(&path);
                    files.write(&target, old, stat.mtime / 1_000_000);
                }
                return format!("renames {path} to {target}");
            }
            4 => {}
            5 | 6 => {
                let restored = lines(&self.earlier[random.usize(..self.earlier.len())]);
                text.iter()
                    .filter(|line| !restored.contains(line))
                    .for_each(|line| _ = self.owed.remove(line));
                text = restored;
            }
            7 if text.len() > 1 => _ = self.owed.remove(&text.remove(place)),
            8..=11 if !text.is_empty() => {
                let line = self.new_line(random);
                self.owed.remove(&std::mem::replace(&mut text[place], line));
            }
            _ => text.insert(random.usize(..=text.len()), self.new_line(random)),
        }
        // Some programs keep the time, or set an older one.
        let keeps_time = stat.ctime != files.tick && random.u32(..6) == 0;
        let mtime_ms =
            if keeps_time { stat.mtime / 1_000_000 - random.i64(0..2) * 60_000 } else { files.now_ms() };
        self.save(files, &path, text, mtime_ms)
    }

    /// All lines are of one length, so that an edit often keeps the size.
    fn new_line(&mut self, random: &mut Rng) -> String {
        self.written += 1;
        let line = format!(
            "{:04} {}",
            self.written,
            std::iter::repeat_with(|| random.lowercase()).take(90).collect::<String>()
        );
        self.owed.insert(line.clone());
        line
    }

    fn save(&mut self, files: &mut Files, path: &VaultPath, text: Vec<String>, mtime_ms: i64) -> String {
        let bytes = text.iter().flat_map(|line| line.bytes().chain([b'\n'])).collect::<Vec<_>>();
        self.earlier.push(bytes.clone());
        files.write(path, bytes, mtime_ms);
        format!(
            "saves {path} as {}",
            text.iter().filter_map(|line| line.get(..4)).collect::<Vec<_>>().join(" ")
        )
    }
}
