//! After the storm: everything syncs, and the promises are checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datastructure::VaultPath;
use reconciler::{Cause, Scope};
use replicator::ports::Presence;

use crate::device::{Outcome, Process};
use crate::server::children;
use crate::user::lines;
use crate::world::World;

const SWEEPS: usize = 8;
const CONFLICTS: usize = 50;

impl World {
    pub async fn judge(self: &Arc<Self>) -> Result<(), String> {
        self.come_to_rest().await.map_err(|error| error.to_string())?;
        if let Some(surprise) = self.surprises.lock().first().or(self.server.lock().premature.first()) {
            return Err(surprise.clone());
        }
        let server = self.server.lock();
        for (id, (_, tree)) in &server.documents {
            let bodies = tree.live_leaves().into_iter().filter_map(|leaf| leaf.body.as_ref());
            if let Some(chunk) = bodies
                .filter(|body| !body.0.contains_key("deleted"))
                .flat_map(children)
                .find(|chunk| server.presence(chunk) != Presence::Live)
            {
                return Err(format!("{id} names {chunk}, which is missing"));
            }
        }
        // Two devices that make the same file under two cases of one name each keep their own spelling.
        let folder = |device: &crate::device::Device| -> BTreeMap<_, _> {
            device
                .files
                .lock()
                .files
                .iter()
                .map(|(path, (bytes, _))| (path.as_str().to_lowercase(), lines(bytes)))
                .collect()
        };
        let folders: Vec<_> = self.devices.iter().map(folder).collect();
        if let Some(other) = folders.iter().position(|folder| *folder != folders[0]) {
            let differs = |path: &&String| folders[0].get(*path) != folders[other].get(*path);
            return Err(format!(
                "devices 0 and {other} differ in {:?}",
                folders[0].keys().chain(folders[other].keys()).find(differs)
            ));
        }
        let present: BTreeSet<_> = folders[0].values().flatten().cloned().collect();
        self.users
            .lock()
            .owed
            .difference(&present)
            .next()
            .map_or(Ok(()), |line| Err(format!("line {} is lost", &line[..4])))
    }

    /// Each conflict is ended by keeping both sides, so that whatever survives is in a file.
    async fn come_to_rest(self: &Arc<Self>) -> Outcome<()> {
        for _ in 0..CONFLICTS {
            self.sync_until_quiet().await?;
            match Process::start(self, 0)?.resolve(true, |_| ()).await? {
                Some(id) => self.note(format!("both sides of {id} are kept")),
                None => return Ok(()),
            }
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
                let report = Process::start(self, index)?.sync(Scope::Everything, true).await?;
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
