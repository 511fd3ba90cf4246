//! Hides the secrets in toolgate's command line, which every user of the machine can read, as can a
//! runtime with no PID namespace.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

/// Where `arg_start` is in `/proc/PID/stat`, counted from the field after the name.
const ARGUMENTS_FIELD: usize = 45;

const SECRET_FLAGS: [&str; 4] =
    ["--api-key", "--model-key", "--operator-token", "--mcp-servers-json"];

/// Overwrites the values of the `SECRET_FLAGS`. Returns `None` if there is such a value and that fails.
pub(crate) fn conceal() -> Option<()> {
    let (mut line, mut is_value, mut has_changed) = (Vec::new(), false, false);
    for word in std::env::args_os() {
        let mut word = word.into_encoded_bytes();
        let name = word.split(|&byte| byte == b'=').next().unwrap_or_default();
        let is_flag = !is_value && SECRET_FLAGS.iter().any(|flag| flag.as_bytes() == name);
        let start = if is_flag { name.len() + 1 } else { 0 };
        if let Some(value) = word.get_mut(start..).filter(|_| is_flag || is_value) {
            value.fill(b'*');
            has_changed = true;
        }
        is_value = is_flag && start > word.len();
        line.extend(word.into_iter().chain([0]));
    }
    if !has_changed {
        return Some(());
    }
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let mut bounds = stat.rsplit(')').next()?.split_whitespace().skip(ARGUMENTS_FIELD);
    let (start, end): (u64, u64) = (bounds.next()?.parse().ok()?, bounds.next()?.parse().ok()?);
    let memory = OpenOptions::new().write(true).open("/proc/self/mem").ok()?;
    (end - start == line.len() as u64).then(|| memory.write_all_at(&line, start).ok())?
}
