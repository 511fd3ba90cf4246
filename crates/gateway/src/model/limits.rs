//! Parses limits on memory, CPUs and processes as users write them. Each has a minimum, below which not
//! even the worker could run.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Deserialize;

const MIN_MEMORY: u64 = 16 << 20;
const MIN_CPUS: f64 = 0.01;
const MIN_PIDS: u64 = 16;
/// The kernel's `PID_MAX_LIMIT`.
const MAX_PIDS: u64 = 1 << 22;

/// A limit in JSON, where it may be written either way.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number or a string")]
pub enum Amount {
    Number(serde_json::Number),
    Text(String),
}

impl Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

/// Bytes, or `512m`, `2G`, `1.5GiB`, `2Gi`. Every unit is a power of 1024, as in Docker.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let prefix = unit.strip_suffix('i').filter(|prefix| !prefix.is_empty()).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(n, power)| n * (1u64 << (10 * power)) as f64);
    match bytes {
        Some(bytes) if (0.0..1e18).contains(&bytes) => Ok(bytes as u64),
        _ => Err("expected a size, such as 512m or 2g".into()),
    }
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text).ok().filter(|&bytes| bytes >= MIN_MEMORY);
    bytes.ok_or_else(|| "expected a size of at least 16m, such as 512m or 2g".into())
}

pub fn parse_cpus(text: &str) -> Result<f64, String> {
    let cpus = text.trim().parse().ok().filter(|cpus| (MIN_CPUS..1e6).contains(cpus));
    cpus.ok_or_else(|| format!("expected a number of at least {MIN_CPUS}"))
}

pub fn parse_pids(text: &str) -> Result<u64, String> {
    let pids = text.trim().parse().ok().filter(|pids| (MIN_PIDS..=MAX_PIDS).contains(pids));
    pids.ok_or_else(|| format!("expected a whole number from {MIN_PIDS} to {MAX_PIDS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_every_usual_spelling() {
        for text in ["1536m", "1.5G", "1.5 GiB", "1536Mi", "1610612736", "1572864kb"] {
            assert_eq!(parse_memory(text), Ok(1536 << 20), "{text}");
        }
        for text in ["", "512", "-1g", "1,5g", "2gg", "inf", "1e9", "1i"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }
}
