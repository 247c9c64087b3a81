//! `simulator FIRST COUNT [--bucket | --peers]` plays a range of seeds. With a count of 1 it prints the trace.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

fn main() -> ExitCode {
    let numbers: Vec<u64> = std::env::args().skip(1).map_while(|argument| argument.parse().ok()).collect();
    let [first, count] = numbers[..] else {
        eprintln!("usage: simulator FIRST COUNT [--bucket | --peers]");
        return ExitCode::from(2);
    };
    let run = match std::env::args().nth(3).as_deref() {
        Some("--bucket") => simulator::run_on_bucket,
        Some("--peers") => simulator::run_among_peers,
        _ => simulator::run,
    };
    let (next, failures) = (AtomicU64::new(0), AtomicU64::new(0));
    let play = || {
        for offset in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|offset| *offset < count)
        {
            let (seed, run) = (first.wrapping_add(offset), run(first.wrapping_add(offset)));
            if count == 1 {
                println!("{}", run.trace.join("\n"));
            }
            if let Err(broken) = run.verdict {
                println!("seed {seed}: {broken}");
                failures.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(play);
        }
    });
    let failures = failures.into_inner();
    println!("{} passed, {failures} failed", count - failures);
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
