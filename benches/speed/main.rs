//! toolgate beside its peers and floors. `.ci/bench` installs those, and runs this.
//!
//! Name tables to measure only those: `cargo bench -- scale journal`.

mod activity;
mod budget;
mod chart;
mod client;
mod drafts;
mod everyday;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;
mod journal;
mod launch;
mod memory;
mod model;
mod peers;
mod plugins;
mod proxy;
mod race;
mod report;
mod runtimes;
mod sandboxes;
mod scale;
mod tree;
mod undo;

const TABLES: [(&str, fn()); 14] = [
    ("peers", peers::all),
    ("scale", scale::all),
    ("journal", journal::all),
    ("activity", activity::all),
    ("model", model::all),
    ("undo", undo::all),
    ("drafts", drafts::all),
    ("sandboxes", sandboxes::all),
    ("proxy", proxy::all),
    ("everyday", everyday::all),
    ("launch", launch::all),
    ("plugins", plugins::all),
    ("memory", budget::all),
    ("runtimes", runtimes::all),
];

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, measure) in TABLES {
        if named.is_empty() || named.iter().any(|wanted| wanted == name) {
            report::table(name, measure);
        }
    }
}
