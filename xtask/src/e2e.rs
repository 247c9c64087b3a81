//! Runs the tests that need a real CouchDB, or real S3 servers.

use anyhow::Result;

use crate::cargo::{cargo, run as run_command};
use crate::servers::{self, Server};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: servers::Options,
    /// How many times to kill `init`, `clone` and `sync` [default: 30]
    #[arg(long, value_name = "COUNT")]
    kills: Option<u32>,
    /// Run three daemons under random edits and kills for this long [default: a few seconds]
    #[arg(long, value_name = "SECONDS")]
    soak: Option<u32>,
    /// The size of the attachment that must pass under a 256 MB memory cap; try 1024 [default: 16]
    #[arg(long, value_name = "MB")]
    attachment: Option<u32>,
    /// Run the cluster's test in place of the others, on this many nodes from conda-forge
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(3..), conflicts_with_all = ["runner", "couchdb", "filter"])]
    nodes: Option<u8>,
    /// Run the tests of Object Storage in place of the others, on MinIO and Garage from conda-forge
    #[arg(long, conflicts_with_all = ["runner", "couchdb", "version", "nodes"])]
    buckets: bool,
    /// Test the release build
    #[arg(long)]
    release: bool,
    /// Run only the tests whose names contain one of these
    filter: Vec<String>,
}

/// The package, the feature that needs CouchDB, and the test target.
const SUITES: &[[&str; 3]] =
    &[["livesync-cli", "real-couchdb", "e2e"], ["server", "differential", "differential"]];

/// The tests that start servers of their own.
const CLUSTER: &str = "cluster::";
/// The tests that need no server.
const PEERS: &str = "peers::";

/// The tests of buckets, which run on both S3 servers.
const BUCKETS: &str = "bucket::";
/// The tests that concern no one kind of remote. They run on MinIO too.
const ON_ANY_REMOTE: &str =
    "bytes:: deletions:: edits:: gate:: markdown:: mirror:: moves:: names:: scripts::";
/// Those among them that look into CouchDB's documents, or at what it would show.
const ONLY_ON_COUCHDB: &[&str] = &[
    "a_file_with_a_missing_or_altered_chunk_waits_until_the_chunk_is_back",
    "a_file_edited_between_planning_and_replacement_is_kept_and_merged",
    "a_save_by_renaming_is_one_revision",
    "neither_version_of_an_image_is_lost_when_another_peer_picks_one",
    "a_restore_that_deletes_many_needs_consent_and_its_undo_works_as_pasted",
    "a_mirror_needs_the_id_key_to_know_a_stray_file",
    "an_edit_follows_a_file_that_moves_again_while_its_first_move_is_being_sent",
    "an_edit_follows_two_moves_and_an_official_peers_move",
    "a_hidden_file_that_has_taken_a_name_is_refused_like_any_other",
    "a_rename_of_letter_case_keeps_the_document",
    "hidden_files_are_synced_only_on_request_and_never_the_secret_ones",
];

pub fn run(options: &Options) -> Result<()> {
    let test = |[package, feature, target]: &[&str; 3]| {
        // With the whole workspace selected, the dependencies are those that `cargo test --workspace` has built.
        let mut test = cargo(&format!("test --workspace --features {package}/{feature} --test {target}"));
        test.args(options.release.then_some("--release")).arg("--");
        test
    };
    if let Some(nodes) = options.nodes {
        let mut test = test(&SUITES[0]);
        test.env("LIVESYNC_E2E_COUCHDB", options.server.install()?)
            .env("LIVESYNC_E2E_NODES", nodes.to_string());
        return run_command(test.arg(CLUSTER));
    }
    // The tests mostly wait: for the server, the disk and timers.
    let threads = std::env::var("RUST_TEST_THREADS")
        .unwrap_or((std::thread::available_parallelism()?.get() * 3).to_string());
    if options.buckets {
        for (server, others) in [(servers::minio()?, ON_ANY_REMOTE), (servers::garage()?, "")] {
            let mut test = test(&SUITES[0]);
            match &options.filter[..] {
                [] => test.arg(BUCKETS).args(others.split_whitespace()),
                filter => test.args(filter),
            };
            test.args(ONLY_ON_COUCHDB.iter().flat_map(|name| ["--skip", name]));
            test.env("LIVESYNC_E2E_S3", format!("{}/{}", server.address, server.region));
            run_command(test.env("RUST_TEST_THREADS", &threads))?;
        }
        return Ok(());
    }
    let server = Server::couchdb(&options.server)?;
    eprintln!(
        "CouchDB {} at {}",
        server.couch.get("")?["version"].as_str().unwrap_or("?"),
        server.couch.address()
    );
    let amounts =
        [("KILLS", options.kills), ("SOAK_SECONDS", options.soak), ("ATTACHMENT_MB", options.attachment)];
    for mut test in SUITES.iter().map(test) {
        test.args(["--skip", CLUSTER, "--skip", BUCKETS, "--skip", PEERS]).args(&options.filter);
        test.env("LIVESYNC_E2E_URL", server.couch.url()).env("RUST_TEST_THREADS", &threads);
        test.envs(
            amounts
                .iter()
                .filter_map(|(name, amount)| Some((format!("LIVESYNC_E2E_{name}"), (*amount)?.to_string()))),
        );
        run_command(&mut test)?;
    }
    Ok(())
}
