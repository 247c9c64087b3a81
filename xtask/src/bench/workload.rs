//! The vaults and databases that are measured.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::vault::{self, Prose, Shape};

use super::floor::documents;
use super::stage::Stage;

pub const DEAD_CHUNKS: usize = 450_000;
const MILESTONE: &str = "_local/obsydian_livesync_milestone";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Workload {
    /// 300 notes and 10 attachments
    Small,
    /// 5,000 notes
    Notes,
    /// 3,000 notes and 400 attachments
    Mixed,
    /// 200 notes and 120 large attachments
    Media,
    /// `notes` among 450,000 dead chunks
    Aged,
    /// 50,000 notes
    Tenfold,
    /// `notes` under V1 encryption
    Legacy,
    /// One note with 1,000 revisions
    Revisions,
    /// A 5 MB note in conflict
    Conflict,
    /// 20,000 notes in one folder
    Flat,
    /// A 1 GB attachment
    Huge,
}

impl Workload {
    pub fn memory_limit_mb(self) -> f64 {
        if matches!(self, Self::Tenfold | Self::Huge) { 200.0 } else { 100.0 }
    }

    /// Whether the targets that are multiples of a floor were set for it.
    pub fn is_standard(self) -> bool {
        matches!(self, Self::Notes | Self::Mixed | Self::Media | Self::Aged)
    }

    /// Whether `init` of its vault gives its database.
    pub fn is_fresh(self) -> bool {
        !matches!(self, Self::Aged | Self::Legacy | Self::Revisions | Self::Conflict | Self::Huge)
    }

    fn shape(self) -> Shape {
        match self {
            Self::Small => Shape::SMALL,
            Self::Notes | Self::Aged | Self::Legacy => Shape::NOTES,
            Self::Mixed => Shape::MIXED,
            Self::Media => Shape::MEDIA,
            Self::Tenfold => Shape::NOTES.scaled(10.0),
            Self::Flat => Shape { notes_per_folder: usize::MAX, ..Shape::notes(20_000) },
            Self::Revisions | Self::Conflict | Self::Huge => Shape::notes(1),
        }
    }

    /// Writes the stage's vault and fills its database.
    pub fn prepare(self, stage: &mut Stage) -> Result<()> {
        let (seed, origin) = (stage.options.seed, stage.origin());
        let shape = self.shape().scaled(stage.options.scale);
        if self == Self::Legacy {
            return upload_as_v1(stage, shape);
        }
        shape.write(&origin, seed)?;
        let note = vault::paths(&origin).into_iter().next().context("the vault is empty")?;
        if self == Self::Conflict {
            fs::write(origin.join(&note), Prose::new(seed).note(stage.scaled(5_000_000)))?;
        }
        stage.init(&origin, &stage.database)?;
        match self {
            Self::Aged => add_dead_chunks(stage)?,
            Self::Revisions => {
                for _ in 1..stage.scaled(1_000) {
                    stage.edit(&origin, 1)?;
                    stage.run(&origin, &["sync"])?;
                }
            }
            Self::Conflict => {
                let other = stage.replica()?;
                for (vault, title) in [(&origin, "title: one"), (&other, "title: other")] {
                    let text = fs::read_to_string(vault.join(&note))?;
                    fs::write(vault.join(&note), text.replacen("tags:", title, 1))?;
                    stage.run(vault, &["sync"])?;
                }
            }
            Self::Huge => {
                vault::write_noise(&origin.join("Film.mp4"), stage.scaled(1 << 30), seed)?;
                publish(stage, "syncMaxSizeInMB", json!(0))?;
                stage.run(&origin, &["config", "max-size-mb", "0"])?;
                stage.run(&origin, &["sync"])?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// A client writes V1 only where the database's settings demand it.
fn upload_as_v1(stage: &Stage, shape: Shape) -> Result<()> {
    let (founder, origin, database) = (stage.folder()?, stage.origin(), &stage.database);
    stage.init(founder.path(), database)?;
    publish(stage, "E2EEAlgorithm", json!(""))?;
    shape.write(&origin, stage.options.seed)?;
    stage.clone_into(&origin, &[])?;
    let is_v1 = |chunk: &Value| chunk["data"].as_str().is_some_and(|data| !data.starts_with("%="));
    ensure!(sample_chunks(stage)?.iter().all(is_v1), "the client did not write V1");
    Ok(())
}

/// Changes a setting that later devices take from the database.
fn publish(stage: &Stage, key: &str, value: Value) -> Result<()> {
    let path = format!("{}/{MILESTONE}", stage.database);
    let mut milestone = stage.couch.get(&path)?;
    let devices = milestone["tweak_values"].as_object_mut().context("the milestone has no settings")?;
    devices.values_mut().for_each(|tweaks| tweaks[key] = value.clone());
    stage.couch.call("PUT", &path, &milestone).map(drop)
}

/// Copies small chunks under ids that no file names, as years of editing leave them.
pub fn add_dead_chunks(stage: &Stage) -> Result<()> {
    let (models, count) = (sample_chunks(stage)?, stage.scaled(DEAD_CHUNKS));
    let mut rng = fastrand::Rng::new();
    let mut dead = || {
        let mut chunk = models[rng.usize(..models.len())].clone();
        chunk["_id"] = json!(format!("h:+{}", (0..13).map(|_| rng.digit(36)).collect::<String>()));
        chunk["_rev"] = json!(format!("1-{:032x}", rng.u128(..)));
        chunk
    };
    for done in (0..count).step_by(2_000) {
        stage.couch.store(&stage.database, &(done..count).take(2_000).map(|_| dead()).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn sample_chunks(stage: &Stage) -> Result<Vec<Value>> {
    let query = "start_key=%22h:%22&end_key=%22h%3B%22&limit=2000&include_docs=true";
    let mut chunks: Vec<_> =
        documents(&stage.couch, &stage.database, query)?.iter_mut().map(|row| row["doc"].take()).collect();
    chunks.retain(|chunk| chunk["data"].as_str().is_some_and(|data| data.len() < 2_000));
    ensure!(!chunks.is_empty(), "the database has no small chunks");
    Ok(chunks)
}
