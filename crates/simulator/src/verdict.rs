//! After the storm: everything syncs, and the promises are checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datastructure::VaultPath;
use livesync::{Cause, Conflicts};

use crate::command::Command;
use crate::device::{Outcome, Process};
use crate::outline::{NOTES, Outlines, heading, item_of, note_of};
use crate::user::lines;
use crate::vault::Files;
use crate::world::World;

const SWEEPS: usize = 8;
const CONFLICTS: usize = 50;

impl World {
    pub async fn judge(self: &Arc<Self>) -> Outcome<()> {
        for (index, device) in self.devices.iter().enumerate() {
            device.files.lock().open = None;
            device.files.lock().filter = None;
            if device.must_fetch.load(Ordering::Relaxed) {
                self.perform(index, Command::Fetch).await?;
            }
        }
        let conflicted = self.come_to_rest().await?;
        if let Some(storage) = &self.storage {
            storage.check_cursor().await?;
            let count = storage.count().await?;
            self.sync_until_quiet().await?;
            if storage.count().await? != count {
                return Err("the devices go on copying packs".into());
            }
        }
        Ok(self.check(&conflicted, &self.back_up_and_unpack().await?)?)
    }

    fn check(&self, conflicted: &[String], unpacked: &Files) -> Result<(), String> {
        if let Some(surprise) = self.surprises.lock().first() {
            return Err(surprise.clone());
        }
        self.server.lock().check_chunks()?;
        // Two devices that make the same file under two cases of one name each keep their own spelling.
        let folder = |files: &Files| -> BTreeMap<_, _> {
            files
                .files
                .iter()
                .map(|(path, (bytes, _))| (path.as_str().to_lowercase(), lines(bytes)))
                .collect()
        };
        let folders: Vec<_> = self
            .devices
            .iter()
            .map(|device| folder(&device.files.lock()))
            .chain([folder(unpacked)])
            .collect();
        if let Some(other) = folders.iter().position(|folder| *folder != folders[0]) {
            let differs = |path: &&String| folders[0].get(*path) != folders[other].get(*path);
            let path = folders[0].keys().chain(folders[other].keys()).find(differs);
            return Err(format!("folders 0 and {other} differ in {path:?}"));
        }
        for note in 0..NOTES {
            let is_its = |path: &str| note_of(path) == Some(note);
            let copies: Vec<_> = folders[0].iter().filter(|(path, _)| is_its(path)).collect();
            let had_conflict = conflicted.iter().any(|path| is_its(path))
                || (copies.len() > 1
                    && self.devices.iter().any(|device| device.config.conflicts == Conflicts::KeepBoth))
                || (copies.len() > 1 && self.has_expired_deletions.load(Ordering::Relaxed));
            let mut outlines = self.outlines.lock();
            match copies[..] {
                _ if had_conflict && self.forgets => check_survival(&outlines, note, &copies)?,
                _ if had_conflict => {
                    return Err(format!("list {note} had a conflict, although no edits overlap"));
                }
                [(path, lines)] if *path == outlines.path(note) => check_exactly(&mut outlines, note, lines)?,
                _ => {
                    let paths: Vec<_> = copies.iter().map(|(path, _)| path).collect();
                    return Err(format!("{} is at {paths:?}", outlines.path(note)));
                }
            }
        }
        let present: BTreeSet<_> = folders[0].values().flatten().cloned().collect();
        self.users
            .lock()
            .owed
            .difference(&present)
            .next()
            .map_or(Ok(()), |line| Err(format!("line {} is lost", &line[..4])))
    }

    /// Each conflict is ended by keeping both sides, so that whatever survives is in a file. Returns the paths that had one.
    async fn come_to_rest(self: &Arc<Self>) -> Outcome<Vec<String>> {
        let mut conflicted = Vec::new();
        for _ in 0..CONFLICTS {
            self.sync_until_quiet().await?;
            let Some(path) = Process::start(self, 0)?.resolve(|_| true, true).await? else {
                return Ok(conflicted);
            };
            self.note(format!("both sides of {path} are kept"));
            conflicted.push(path);
        }
        Err("the conflicts do not end".into())
    }

    /// A file can arrive just after its user has made one that differs only in case. That is reported, and the
    /// user renames one.
    fn part_twins(&self, index: usize) -> Outcome<()> {
        let (mut files, mut names) = (self.devices[index].files.lock(), BTreeSet::new());
        for (path, (bytes, _)) in files.files.clone() {
            if !names.insert(path.as_str().to_lowercase()) {
                let now_ms = files.now_ms();
                files.files.remove(&path);
                files.write(&VaultPath::new(&format!("twins/{index}-{now_ms}/{path}"))?, bytes, now_ms);
            }
        }
        Ok(())
    }

    async fn sync_until_quiet(self: &Arc<Self>) -> Outcome<()> {
        let mut unrest = Vec::new();
        for _ in 0..SWEEPS {
            unrest.clear();
            self.pass_time();
            for index in 0..self.devices.len() {
                self.part_twins(index)?;
                let report = Process::start(self, index)?.sync(true).await?;
                let problems = report.problems.iter().filter(|problem| problem.cause != Cause::Conflict);
                unrest.extend(
                    report
                        .actions
                        .iter()
                        .map(|action| format!("device {index}: {:?} {}", action.kind, action.path)),
                );
                unrest.extend(
                    problems.map(|problem| format!("device {index}: {:?} {}", problem.cause, problem.path)),
                );
            }
            if unrest.is_empty() {
                return Ok(());
            }
            self.note(format!("in the calm, {}", unrest.join(", ")));
        }
        Err(format!("the devices do not come to rest: {}", unrest.join(", ")).into())
    }
}

/// The lines that a note is meant to have, in order of their numbers.
fn meant(outlines: &Outlines, note: usize) -> Vec<String> {
    let items = outlines.items.iter().enumerate().filter(|(_, item)| item.note == note && item.is_present);
    items.map(|(number, _)| outlines.line(number)).collect()
}

fn check_survival(
    outlines: &Outlines,
    note: usize,
    copies: &[(&String, &Vec<String>)],
) -> Result<(), String> {
    let is_lost = |line: &String| copies.iter().all(|(_, lines)| !lines.contains(line));
    meant(outlines, note).into_iter().find(is_lost).map_or(Ok(()), |line| Err(format!("{line:?} is lost")))
}

fn check_exactly(outlines: &mut Outlines, note: usize, lines: &[String]) -> Result<(), String> {
    let rows = lines.strip_prefix(&heading(note)[..]).ok_or(format!("the top of list {note} has changed"))?;
    let meant = meant(outlines, note);
    for line in meant.iter().chain(rows) {
        let [found, wanted] = [rows, &meant].map(|lines| lines.iter().filter(|other| *other == line).count());
        if found != wanted {
            return Err(format!("{line:?} is there {found} times, and was meant {wanted} times"));
        }
    }
    let numbers: Vec<_> = rows.iter().filter_map(|line| item_of(line)).collect();
    let mut above = None;
    for &number in &numbers {
        match outlines.items[number].parent {
            None => above = Some(number),
            parent if parent == above => {}
            parent => return Err(format!("task {number} is under {above:?}, and belongs under {parent:?}")),
        }
    }
    outlines.see(&numbers);
    let position = |number: &usize| numbers.iter().position(|other| other == number);
    let is_swapped = |(first, second): &&(usize, usize)| {
        position(second).is_some_and(|second| position(first) > Some(second))
            && !outlines.has_no_fixed_place(*first)
            && !outlines.has_no_fixed_place(*second)
    };
    outlines.order.iter().find(is_swapped).map_or(Ok(()), |(first, second)| {
        Err(format!("task {second} stands before {first}, against their writer's order"))
    })
}
