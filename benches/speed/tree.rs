//! Trees of files to work on: seeded ones, and a real repository.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use fastrand::Rng;

use crate::harness::Site;

/// In one file of every hundred.
pub(crate) const RARE_WORD: &str = "needle_31415";

/// 4 KB.
pub(crate) fn page() -> String {
    format!("{}\n", "x".repeat(63)).repeat(64)
}

/// The source archive that `.ci/bench` has fetched, as a repository with one commit.
pub(crate) fn real_repository() -> Site {
    let archive = std::env::var("BENCH_SOURCE").expect("see .ci/bench");
    let site = Site::new();
    site.sh(&format!("tar -xf '{archive}' --strip-components=1 --no-same-owner"));
    site.sh("git init -q && git add -A && git -c gc.auto=0 commit -qm all && git gc -q");
    site
}

/// 4,600 files and 200 MB of lines that look like code.
pub(crate) fn source_code(root: &Path) {
    source_code_of(root, 4600, 200_000_000);
}

pub(crate) fn source_code_of(root: &Path, files: usize, total_size: usize) {
    let mut random = Rng::with_seed(1);
    let mut word = || (0..random.usize(2..11)).map(|_| random.lowercase()).collect::<String>();
    let words: Vec<_> = (0..5000).map(|_| word()).collect();
    for file in 0..files {
        let size = random.usize(..2 * total_size / files);
        let mut text = String::new();
        while text.len() < size {
            let [a, b, c, d] = [(); 4].map(|()| &words[random.usize(..words.len())]);
            writeln!(text, "    let {a} = {b}_{c}({d}, {});", random.u16(..999)).unwrap();
        }
        if file % 100 == 0 {
            writeln!(text, "    {RARE_WORD}();").unwrap();
        }
        put(&root.join(format!("part{}/module{}/file{file}.rs", file % 20, file % 230)), &text);
    }
}

pub(crate) fn small_files(root: &Path, count: usize) {
    (0..count).for_each(|file| {
        put(&root.join(format!("d{}/f{file}", file / 100)), &format!("{file}\n").repeat(50))
    });
}

fn put(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
