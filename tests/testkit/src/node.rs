//! CouchDB from conda-forge on loopback, alone or as a cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tempfile::TempDir;

use crate::{Couch, Running, free_port, wait_until};

/// One CouchDB process and its data. Its account is `admin:password`.
pub struct Node {
    /// A client for it.
    pub couch: Couch,
    process: Option<Running>,
    command: Command,
    folder: TempDir,
}

/// Nodes that each hold a copy of every database.
pub struct Cluster {
    /// The nodes.
    pub nodes: Vec<Node>,
    _names: Running,
}

impl Node {
    /// Starts the CouchDB that is installed at `prefix`. Its databases have two shards, as they do by default.
    pub fn alone(prefix: &Path) -> Result<Self> {
        // Without a node name, servers can run side by side and need no epmd.
        let mut node = Self::new(prefix, "", "single_node = true")?;
        node.start().map(|()| node)
    }

    fn new(prefix: &Path, arguments: &str, setting: &str) -> Result<Self> {
        let (folder, port) = (TempDir::with_prefix("livesync-couchdb-")?, free_port()?);
        let shipped = prefix.join("lib/couchdb/etc");
        let [settings, vm_args, data] = ["local.ini", "vm.args", "data"].map(|name| folder.path().join(name));
        let usual = fs::read_to_string(shipped.join("vm.args"))?;
        let usual: String = usual.split_inclusive('\n').filter(|line| !line.starts_with("-name")).collect();
        fs::write(&vm_args, format!("{usual}\n{arguments}\n"))?;
        // The snappy in conda-forge's builds silently corrupts repetitive documents.
        let data = data.display();
        let ini = format!(
            "[couchdb]\n{setting}\nfile_compression = none\ndatabase_dir = {data}\nview_index_dir = {data}\n\
             [cluster]\nq = 2\n[chttpd]\nbind_address = 127.0.0.1\nport = {port}\n[log]\nlevel = error\n\
             [admins]\nadmin = password\n"
        );
        fs::write(&settings, ini)?;

        let mut command = Command::new(prefix.join("bin/couchdb"));
        let files = format!("{} {}", shipped.join("default.ini").display(), settings.display());
        let log = fs::File::create(folder.path().join("log"))?;
        command.env("COUCHDB_INI_FILES", files).env("COUCHDB_ARGS_FILE", vm_args);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self {
            couch: Couch::new(&format!("http://admin:password@127.0.0.1:{port}"))?,
            process: None,
            command,
            folder,
        })
    }

    /// Starts it on the data that it had, and waits until it answers.
    pub fn start(&mut self) -> Result<()> {
        let process = &mut self.process.insert(Running::start(&mut self.command)?).0;
        wait_until("CouchDB is up", || self.couch.has("_up") || !matches!(process.try_wait(), Ok(None)))?;
        if let Some(status) = process.try_wait()? {
            bail!("CouchDB stopped ({status}):\n{}", fs::read_to_string(self.folder.path().join("log"))?);
        }
        Ok(())
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }
}

impl Cluster {
    /// Starts `size` nodes of the CouchDB that is installed at `prefix`, and joins them.
    pub fn start(prefix: &Path, size: usize) -> Result<Self> {
        // Erlang nodes find each other through epmd. This one serves only this cluster, and ends with it.
        let port = free_port()?.to_string();
        let names =
            Running::start(Command::new(epmd(prefix)?).args(["-address", "127.0.0.1", "-port", &port]))?;
        let (name, cookie) = (|index| format!("node{index}@127.0.0.1"), fastrand::u64(..));
        let mut nodes = Vec::new();
        for index in 0..size {
            let arguments = format!("-name {}\n-setcookie c{cookie}\n-start_epmd false", name(index));
            let mut node = Node::new(prefix, &arguments, "uuid = livesync")?;
            node.command.env("ERL_EPMD_PORT", &port);
            node.start()?;
            nodes.push(node);
        }
        for index in 1..size {
            nodes[0].couch.call("PUT", &format!("_node/_local/_nodes/{}", name(index)), &json!({}))?;
        }
        let cluster = Self { nodes, _names: names };
        cluster.wait_until_whole()?;
        cluster.nodes[0].couch.call("PUT", "_users", &json!(null))?;
        Ok(cluster)
    }

    /// Waits until every node is connected to every other.
    pub fn wait_until_whole(&self) -> Result<()> {
        let sees_all = |node: &Node| {
            let membership = node.couch.get("_membership").unwrap_or_default();
            ["all_nodes", "cluster_nodes"]
                .iter()
                .all(|list| membership[list].as_array().map(Vec::len) == Some(self.nodes.len()))
        };
        wait_until("the nodes see each other", || self.nodes.iter().all(sees_all))
    }
}

fn epmd(prefix: &Path) -> Result<PathBuf> {
    let mut places =
        fs::read_dir(prefix.join("lib/couchdb"))?.flatten().map(|entry| entry.path().join("bin/epmd"));
    places.find(|place| place.exists()).context("this CouchDB has no epmd")
}
