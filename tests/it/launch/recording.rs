//! Makes the README's recording: `UPDATE_DOCS=1 cargo test launch::recording -- --ignored`.

use std::fmt::Write;

use serde_json::json;

use super::clients::variables;
use crate::chat::scripted::{Model, Part::Say, call};
use crate::harness::{Site, has_own_network, source_root, stdout};

const COMMANDS: [&str; 4] =
    ["toolgate launch claude -- -p 'Tidy up'", "toolgate diff", "toolgate undo", "cat notes.txt"];
const COLUMNS: usize = 100;
const LINE_HEIGHT: usize = 18;

#[test]
#[ignore = "needs Claude Code, and root"]
fn launch_diff_and_undo() {
    if !has_own_network() {
        return;
    }
    let site = Site::with_repository();
    site.put("notes.txt", "my only copy\n");
    let model = Model::for_agent(vec![
        vec![call("Bash", json!({"command": "rm notes.txt"}))],
        vec![Say("I removed notes.txt.")],
    ]);
    let run = |command: &str| {
        let script = format!("toolgate() {{ \"$TOOLGATE\" \"$@\"; }}; {command} 2>&1");
        let output = site
            .program("sh")
            .args(["-c", &script])
            .envs(variables("claude", &model))
            .output()
            .unwrap();
        format!("$ {command}\n{}", stdout(&output).replace(site.home.to_str().unwrap(), "~"))
    };
    let screen = COMMANDS.map(run).concat();
    assert_contains!(screen, "-my only copy");
    assert!(screen.ends_with("$ cat notes.txt\nmy only copy\n"), "{screen}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(source_root().join("docs/recording.svg"), draw(&screen)).unwrap();
    }
}

/// Each command and its output appear a moment after the last. A viewer that does not animate shows them all.
fn draw(screen: &str) -> String {
    let (mut rows, mut count, mut seconds) = (String::new(), 0, 0.0);
    for line in screen.lines() {
        let (colour, pause) = match line.as_bytes().first() {
            Some(b'$') => ("#79c0ff", if count == 0 { 0.0 } else { 1.2 }),
            Some(b'-') => ("#ff7b72", 0.05),
            Some(b'+') => ("#7ee787", 0.05),
            _ => ("#e6edf3", 0.05),
        };
        seconds += pause;
        for row in Vec::from_iter(line.chars()).chunks(COLUMNS) {
            count += 1;
            let (text, y) = (
                String::from_iter(row).replace('&', "&amp;").replace('<', "&lt;"),
                (count + 1) * LINE_HEIGHT,
            );
            writeln!(rows, r#"<text x="16" y="{y}" fill="{colour}" style="animation-duration:{seconds:.2}s">{text}</text>"#).unwrap();
        }
    }
    let (width, height) = (COLUMNS * 8 + 20, (count + 2) * LINE_HEIGHT);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" xml:space="preserve">
<style>text {{ font: 13px monospace; white-space: pre; animation: appear step-end }} @keyframes appear {{ from {{ opacity: 0 }} }}</style>
<rect width="100%" height="100%" rx="8" fill="#0d1117"/>
{rows}</svg>
"##
    )
}
