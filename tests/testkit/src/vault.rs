//! Synthetic vaults, and a way to compare folders. The same shape and seed give the same bytes.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

const MEDIAN_NOTE: f64 = 2_000.0;
const LARGEST_NOTE: usize = 400_000;
const LARGEST_ATTACHMENT: usize = 45_000_000;
const FIRST_MTIME: u64 = 1_700_000_000;
const SYLLABLES: [&str; 18] = [
    "mi", "da", "lo", "ter", "van", "el", "ris", "the", "sub", "com", "ish", "ty", "ment", "no", "pa", "gra",
    "us", "fin",
];
const FOREIGN_WORDS: [&str; 12] =
    ["über", "señal", "déjà", "черновик", "план", "日記", "メモ", "笔记", "일정", "فكرة", "🌱", "⭐"];

/// What a vault holds.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// How many notes. Their sizes have a median of 2 KB and a long tail.
    pub notes: usize,
    /// About how many of them share a folder.
    pub notes_per_folder: usize,
    /// How many attachments, which do not compress.
    pub attachments: usize,
    /// Their median size in bytes.
    pub median_attachment: usize,
}

impl Shape {
    /// About 2 MB.
    pub const SMALL: Self = Self { attachments: 10, median_attachment: 60_000, ..Self::notes(300) };
    /// About 17 MB in 50,000 documents.
    pub const NOTES: Self = Self::notes(5_000);
    /// About 150 MB in 32,000 documents.
    pub const MIXED: Self = Self { attachments: 400, median_attachment: 200_000, ..Self::notes(3_000) };
    /// About 460 MB in 7,000 documents.
    pub const MEDIA: Self = Self { attachments: 120, median_attachment: 2_500_000, ..Self::notes(200) };

    /// Only notes.
    pub const fn notes(notes: usize) -> Self {
        Self { notes, notes_per_folder: 40, attachments: 0, median_attachment: 0 }
    }

    /// Multiplies the numbers of files.
    pub fn scaled(self, factor: f64) -> Self {
        let scale = |count: usize| (count as f64 * factor).ceil() as usize;
        Self { notes: scale(self.notes), attachments: scale(self.attachments), ..self }
    }

    /// Writes the vault into `root`.
    pub fn write(self, root: &Path, seed: u64) -> io::Result<()> {
        let mut prose = Prose::new(seed);
        let folders: Vec<_> = (0..=self.notes / self.notes_per_folder)
            .map(|number| root.join(format!("Topic {}/{} {number}", number % 7, prose.phrase(1))))
            .collect();
        let mtime = |number: usize| UNIX_EPOCH + Duration::from_secs(FIRST_MTIME + 60 * number as u64);
        for number in 0..self.notes {
            let folder = &folders[prose.rng.usize(..folders.len())];
            let mut file = create(&folder.join(format!("{} {number}.md", prose.phrase(3))))?;
            let size = log_normal(&mut prose.rng, MEDIAN_NOTE, 0.9).min(LARGEST_NOTE);
            file.write_all(prose.note(size).as_bytes())?;
            file.set_modified(mtime(number))?;
        }
        let mut rng = prose.rng;
        for number in 0..self.attachments {
            let path = root.join(format!("Attachments/Scan {number}.{}", ["png", "jpg", "pdf"][number % 3]));
            let size = log_normal(&mut rng, self.median_attachment as f64, 1.0).min(LARGEST_ATTACHMENT);
            write_noise(&path, size, rng.u64(..))?.set_modified(mtime(number))?;
        }
        Ok(())
    }
}

/// Markdown whose words follow Zipf's law, in several scripts. Some notes start from a shared template.
pub struct Prose {
    rng: Rng,
    words: Vec<String>,
    templates: Vec<String>,
}

impl Prose {
    /// Makes up a vocabulary.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut word =
            || (0..rng.usize(1..=4)).map(|_| SYLLABLES[rng.usize(..SYLLABLES.len())]).collect::<String>();
        let mut words: Vec<_> = (0..20_000).map(|_| word()).collect();
        words.sort();
        words.dedup();
        words.extend(FOREIGN_WORDS.repeat(40).into_iter().map(str::to_owned));
        rng.shuffle(&mut words);
        let mut prose = Self { rng, words, templates: Vec::new() };
        prose.templates = (0..8).map(|_| prose.block() + &prose.block()).collect();
        prose
    }

    /// A note of at least `size` bytes.
    pub fn note(&mut self, size: usize) -> String {
        let mut note = format!("---\ntags: [{}]\n---\n", self.phrase(1));
        if self.rng.f64() < 0.3 {
            note += &self.templates[self.rng.usize(..self.templates.len())];
        }
        while note.len() < size {
            note += &self.block();
        }
        note
    }

    fn block(&mut self) -> String {
        let (tasks, words) = (self.rng.usize(2..=6), self.rng.usize(15..=70));
        match self.rng.u8(..100) {
            ..15 => format!("## {}\n\n", self.phrase(4)),
            15..40 => (0..tasks).map(|_| format!("- [ ] {}\n", self.phrase(7))).collect::<String>() + "\n",
            _ => format!("{} [[{}]].\n\n", self.phrase(words), self.phrase(2)),
        }
    }

    fn phrase(&mut self, words: usize) -> String {
        // This inverts the distribution in which rank r has the weight 1 / (r + 3).
        let span = (self.words.len() + 2) as f64 / 3.0;
        let ranks = (0..words).map(|_| (3.0 * span.powf(self.rng.f64()) - 3.0) as usize);
        ranks.map(|rank| self.words[rank].as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn log_normal(rng: &mut Rng, median: f64, sigma: f64) -> usize {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    (median * (sigma * normal).exp()) as usize
}

/// Creates or empties a file, and the folders above it.
pub fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create(path)
}

/// Writes a file of random bytes, without holding it in memory.
pub fn write_noise(path: &Path, size: usize, seed: u64) -> io::Result<File> {
    let (mut file, mut rng, mut block) =
        (create(path)?, Rng::with_seed(seed), vec![0; size.clamp(1, 1 << 20)]);
    for offset in (0..size).step_by(block.len()) {
        rng.fill(&mut block);
        file.write_all(&block[..block.len().min(size - offset)])?;
    }
    Ok(file)
}

/// The regular files of a vault, apart from the client's state, as paths with `/`. It tolerates a changing folder.
pub fn paths(root: &Path) -> Vec<String> {
    let entries = WalkDir::new(root).into_iter().filter_entry(|entry| entry.file_name() != ".livesync");
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    let relative = files.filter_map(|file| Some(file.path().strip_prefix(root).ok()?.to_str()?.to_owned()));
    let mut paths: Vec<_> = relative.map(|path| path.replace(std::path::MAIN_SEPARATOR, "/")).collect();
    paths.sort();
    paths
}

/// A hash of each of those files that can be read.
pub fn contents(root: &Path) -> BTreeMap<String, u64> {
    let mut block = vec![0; 1 << 16];
    let mut hash = |path: &str| -> io::Result<u64> {
        let (mut file, mut hasher) = (File::open(root.join(path))?, Xxh3::new());
        loop {
            match file.read(&mut block)? {
                0 => return Ok(hasher.digest()),
                read => hasher.update(&block[..read]),
            }
        }
    };
    paths(root).into_iter().filter_map(|path| hash(&path).ok().map(|hash| (path, hash))).collect()
}

/// The paths at which two vaults differ.
pub fn differences(one: &Path, other: &Path) -> Vec<String> {
    let (one, other) = (contents(one), contents(other));
    let changed = one.iter().filter(|(path, hash)| other.get(*path) != Some(hash)).map(|(path, _)| path);
    changed.chain(other.keys().filter(|path| !one.contains_key(*path))).cloned().collect()
}
