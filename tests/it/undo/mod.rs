//! Change tracking and undo.

mod copies;
mod diffs;
mod faults;
mod git;
mod ignoring;
mod merging;
mod model;
mod reporting;
mod restoring;
mod signals;
mod tracking;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::Site;

/// Every entry's kind and mode, and its content or target.
fn tree(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut all, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let found = path.symlink_metadata().unwrap();
            let target =
                fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
            let content = target.or_else(|_| fs::read(&path)).unwrap_or_default();
            all.insert(path.strip_prefix(root).unwrap().into(), (found.mode(), content));
            folders.extend(found.is_dir().then_some(path));
        }
    }
    all
}

/// As `KIND PATH`.
fn changes(call: &Value) -> Vec<String> {
    let line = |change: &Value| format!("{} {}", change["kind"], change["path"]).replace('"', "");
    call["changes"].as_array().unwrap().iter().map(line).collect()
}

fn last_id(site: &Site) -> String {
    site.last_call()["id"].as_str().unwrap().into()
}
