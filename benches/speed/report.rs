//! Prints each table. With `UPDATE_DOCS=1`, also puts it in its place on the performance page.

use std::fs;
use std::sync::Mutex;

use crate::harness::source_root;

const HEADING: &str =
    "| Work | toolgate | Beside | | Ratio | Target |\n|---|--:|---|--:|--:|---|\n";

static ROWS: Mutex<String> = Mutex::new(String::new());

pub(crate) fn row(cells: [&str; 6]) {
    let row = format!("| {} |\n", cells.join(" | ")).replace("  ", " ");
    print!("{row}");
    *ROWS.lock().unwrap() += &row;
}

pub(crate) fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "**missed**" })
}

pub(crate) fn table(name: &str, measure: fn()) {
    print!("\n{name}\n\n{HEADING}");
    measure();
    let rows = std::mem::take(&mut *ROWS.lock().unwrap());
    let page = fs::read_to_string(source_root().join("docs/performance.md")).unwrap();
    let marker = format!("<!-- cargo bench -- {name} -->\n");
    let (before, rest) = page.split_once(&marker).expect("the page has a place for each table");
    let after: String =
        rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    publish("performance.md", &format!("{before}{marker}{HEADING}{rows}{after}"));
}

pub(crate) fn publish(name: &str, content: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(source_root().join("docs").join(name), content).unwrap();
    }
}
