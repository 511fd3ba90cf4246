//! What a process and all its descendants hold, in MB.

use crate::harness::{descendants, kilobytes};

/// Pages that they share count for each.
pub(crate) fn resident_mb(root: u32) -> f64 {
    sum(root, "Rss:")
}

/// Without the pages of their programs, which the kernel can drop.
pub(crate) fn anonymous_mb(root: u32) -> f64 {
    sum(root, "Anonymous:")
}

/// Pages that they share count once in all.
pub(crate) fn proportional_mb(root: u32) -> f64 {
    sum(root, "Pss:")
}

pub(crate) fn available_mb() -> f64 {
    mb(kilobytes("/proc/meminfo", "MemAvailable:"))
}

fn sum(root: u32, key: &str) -> f64 {
    let processes = descendants(root).into_iter().chain([root]);
    mb(processes.map(|pid| kilobytes(&format!("/proc/{pid}/smaps_rollup"), key)).sum())
}

fn mb(kilobytes: u64) -> f64 {
    kilobytes as f64 * 1024.0 / 1e6
}
