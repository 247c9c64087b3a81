use tracing::Level;

/// Logs go to stderr. A long-running command adds timestamps, and also logs what it is doing.
pub fn start(verbose: bool, is_long_running: bool) {
    let quiet = if is_long_running { Level::INFO } else { Level::WARN };
    let logs =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let logs = logs.with_max_level(if verbose { Level::DEBUG } else { quiet });
    if is_long_running { logs.init() } else { logs.without_time().init() }
}
