//! Builds the revision tree of every file in a database, and lists its winner and its conflicts. It only reads.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p datastructure --example conflicts -- http://ann:secret@127.0.0.1:5984/notes
//! ```

use std::collections::BTreeMap;
use std::io::Write;

use codec::settings::RemoteSettings;
use codec::{Format, Secrets};
use couchdb::Database;
use datastructure::{DocId, Entry, Family, RevTree, Seq};
use replicator::ControlDocs;
use replicator::ports::{CouchDb, Wanted};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const PAGE_ROWS: usize = 200;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: conflicts URL".into());
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let secrets = Secrets { passphrase, id_key: None };
    list(url, secrets).await?.iter().try_for_each(|line| Ok(writeln!(std::io::stdout(), "{line}")?))
}

/// One line for each file, in order of path.
pub async fn list(url: &str, secrets: Secrets) -> Result<Vec<String>, BoxError> {
    let database = Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?;
    let codec = ControlDocs::read(&database).await?.codec(secrets, &Format::default())?;
    let (mut trees, mut since) = (BTreeMap::<DocId, RevTree<Entry>>::new(), Seq::start());
    loop {
        let page = database.changes(&since, PAGE_ROWS, None).await?;
        let files = page.rows.into_iter().filter(|row| matches!(row.id.family(), Family::Metadata(_)));
        let wanted: Vec<_> = files.map(|row| (row.id, Wanted::Leaves)).collect();
        for leaf in database.fetch(&wanted, true).await? {
            let leaf = codec.decode(leaf)?;
            trees.entry(leaf.id).or_default().insert(&leaf.history, leaf.tombstone, Some(leaf.body));
        }
        since = page.last_seq;
        if !page.has_more {
            break;
        }
    }
    let mut lines: Vec<_> = trees.values().filter_map(describe).collect();
    lines.sort();
    Ok(lines)
}

/// Gives `None` if every branch has ended in a tombstone.
fn describe(tree: &RevTree<Entry>) -> Option<String> {
    let leaves = tree.live_leaves();
    let (winner, losers) = leaves.split_first()?;
    let file = winner.file()?;
    let mut line = format!("{:?}: {}{}", file.path, winner.rev, if file.deleted { " (deleted)" } else { "" });
    for loser in losers {
        line += &match tree.shared_lineage(&winner.rev, &loser.rev).next() {
            Some(fork) => format!(", in conflict with {} since {}", loser.rev, fork.rev),
            None => format!(", in conflict with {}, which was created separately", loser.rev),
        };
    }
    Some(line)
}
