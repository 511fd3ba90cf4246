//! Runs the manual's examples, and compares their output with what the manual shows.
//!
//! An example is a `console` block under the line [`MARKER`]. The examples of one page run in order in one shell, in a
//! small project at `/home/you/app`. In their output, `…` stands for any text within a line, or alone for any lines. A
//! command that ends in `&` is a server on port 8080.

use std::fs;

use crate::harness::{Site, source_root};

const MARKER: &str = "<!-- run by a test -->\n```console\n";
const SEPARATOR: &str = "<next command>";
const PROJECT: &str = r#"git init -q -b main; echo 'print("hello")' > main.py; echo KEY=secret > .env; echo .env > .gitignore
git add -A; git -c user.name=You -c user.email=you@example.com commit -qm first; mkdir -p ~/bin; ln -s "$TOOLGATE" ~/bin/toolgate"#;

/// Each command of a page, with the lines that it should print.
fn examples(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut all: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in
        page.split(MARKER).skip(1).flat_map(|rest| rest.lines().take_while(|line| *line != "```"))
    {
        match line.strip_prefix("$ ") {
            Some(command) => all.push((command, Vec::new())),
            None => all.last_mut().expect("a block starts with a command").1.push(line),
        }
    }
    all
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else {
        return pattern.trim_end() == line.trim_end();
    };
    let Some(line) = line.strip_prefix(start) else { return false };
    (0..=line.len()).any(|at| line.get(at..).is_some_and(|end| line_matches(rest, end)))
}

fn matches(patterns: &[&str], lines: &[&str]) -> bool {
    match patterns {
        [] => lines.iter().all(|line| line.is_empty()),
        ["…", rest @ ..] => (0..=lines.len()).any(|at| matches(rest, &lines[at..])),
        [first, rest @ ..] => {
            line_matches(first, lines.first().unwrap_or(&""))
                && matches(rest, lines.get(1..).unwrap_or_default())
        }
    }
}

/// Describes each command whose output is not the page's.
fn faults(examples: &[(&str, Vec<&str>)]) -> String {
    let site = Site::new().at("~/app");
    fs::create_dir(&site.workspace).unwrap();
    site.sh(&format!("git config --global user.name You; git config --global user.email you@example.com; {PROJECT}"));
    let mut script = "ip link set lo up; PATH=~/bin:$PATH; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT; exec 2>&1\n".to_owned();
    for (command, _) in examples {
        script += &match command.strip_suffix(" &") {
            Some(server) => format!(
                "{server} >/dev/null 2>&1 & curl -so /dev/null --retry 100 --retry-delay 1 --retry-connrefused localhost:8080/health"
            ),
            None => command.to_string(),
        };
        script += &format!("\nprintf '{SEPARATOR}'\n");
    }
    let script =
        site.put("~/examples.sh", script.replace("/home/you", site.home.to_str().unwrap()));
    let printed = site
        .sh(&format!("unshare -Urn bash {script} || true"))
        .replace(site.home.to_str().unwrap(), "/home/you");
    assert_eq!(printed.matches(SEPARATOR).count(), examples.len(), "{printed}");
    let compare = |((command, expected), output): (&(&str, Vec<&str>), &str)| {
        (!matches(expected, &Vec::from_iter(output.lines())))
            .then(|| format!("$ {command}\n{output}\n"))
    };
    examples.iter().zip(printed.split(SEPARATOR)).filter_map(compare).collect()
}

#[test]
#[ignore = "needs curl, Python and ip"]
fn each_example_prints_what_the_manual_shows() {
    let pages =
        fs::read_dir(source_root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (mut report, mut count) = (String::new(), 0);
    for path in pages
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([source_root().join("README.md")])
    {
        let page = fs::read_to_string(&path).unwrap();
        let examples = examples(&page);
        count += examples.len();
        let found = if examples.is_empty() { String::new() } else { faults(&examples) };
        if !found.is_empty() {
            report += &format!("== {} shows other output for:\n{found}", path.display());
        }
    }
    assert!(count > 0 && report.is_empty(), "{report}");
}

#[test]
fn an_ellipsis_stands_for_text_or_lines() {
    assert!(matches(&["a…c", "…", "z"], &["abbc", "x", "y", "z"]));
    assert!(
        !matches(&["a…c"], &["abd"])
            && !matches(&["a"], &["a", "b"])
            && !matches(&["a", "b"], &["a"])
    );
}
