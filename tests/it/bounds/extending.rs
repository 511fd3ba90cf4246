use serde_json::json;

use super::{bounds, serve, serve_command, try_serve};
use crate::harness::{Server, Site};
use crate::plugins::beige::{with_new_node, with_probe};
use crate::skills::put_skill;

/// The error of a start with one skill, after `script` has run in that skill's folder.
fn error_after(site: &Site, script: &str) -> String {
    site.sh("rm -rf ~/skill");
    let folder = put_skill(site, "~/skill", "Is large");
    site.sh(&format!("cd ~/skill; {script}"));
    try_serve(site, &["--skill", &folder]).err().unwrap_or_default()
}

bounds! {
    skills: "Skills of one agent", "256", "the rest are left out, with a warning", |site| {
        (0..257).for_each(|number| drop(put_skill(site, &format!(".agents/skills/s{number:03}"), "Is one of many")));
        let server = serve(site, &[]);
        assert_eq!(server.sh("ls /skills | wc -l"), "256\n");
        assert_contains!(server.stop(rustix::process::Signal::TERM).1, "s256: an agent may have 256 skills");
    };
    skill_files: "The files of an agent's skills", "32 MiB, 10,000 files, 16 folders deep", "that skill is refused", |site| {
        assert_eq!(error_after(site, "truncate -s 31M large; mkdir -p $(seq -s/ 16)"), "");
        assert_contains!(error_after(site, "truncate -s 1T large"), "may have 32 MiB and 10000 files");
        assert_contains!(error_after(site, "seq 10000 | xargs touch"), "may have 32 MiB and 10000 files");
        assert_contains!(error_after(site, "ln -s . loop"), "over 16 folders deep");
    };
    front_matter: "A skill's front matter, or its `skill.json`", "64 KiB", "that skill is refused", |site| {
        let with_size = |size| format!("printf -- '---\\ndescription: x%0{size}d\\n---' 0 > SKILL.md");
        assert_eq!(error_after(site, &with_size(63 << 10)), "");
        assert_contains!(error_after(site, &with_size(65 << 10)), "its front matter is over 64 KiB");
    };
    #[ignore = "needs Node 22"]
    beige_output: "The output of a Beige plugin's call", "4,194,304 characters", "cut at a line break, with a note", |site| {
        with_probe(site, json!({}), json!({}));
        let server = Server::start(site, with_new_node(serve_command(site, &["--tools=probe"])));
        let end = |lines: u32| server.sh(&format!("probe '\"abc\\n\".repeat({lines})' | tail -1"));
        assert_eq!(end(1 << 20), "abc\n");
        assert_eq!(end(2 << 20), "[toolgate: 4194304 more characters are left out]\n");
    };
}
