//! Skills: where they come from, where they are shown, and what a model is told of them.

use serde_json::{Value, json};

use crate::chat::Conversation;
use crate::chat::scripted::{Model, Part};
use crate::harness::{McpClient, Site, stderr};

pub(crate) fn put_skill(site: &Site, folder: &str, description: &str) -> String {
    site.put(
        &format!("{folder}/SKILL.md"),
        format!("---\ndescription: {description}\n---\nThe body.\n"),
    );
    site.path(folder).display().to_string()
}

fn names(site: &Site, flags: &[&str]) -> Value {
    serde_json::from_str::<Value>(&site.says(&[&["explain", "--json"], flags].concat())).unwrap()["skills"].take()
}

fn instructions(server: &crate::harness::Server) -> String {
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
    }});
    let headers =
        [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];
    server.send("POST", "/mcp", &headers, hello.to_string()).body
}

fn a_skill_is_shown_with_its_scripts(site: &Site, runtime: &str) {
    let folder = put_skill(site, "~/skills/pdf", "Fills in forms");
    site.put("~/skills/pdf/scripts/fill", "#!/bin/sh\necho filled\n");
    site.sh("chmod 700 ~/skills/pdf/scripts/fill ~/skills/pdf/scripts; ln -s scripts/fill ~/skills/pdf/linked");
    let server = site.serve_on(runtime, &["--skill", &folder]);
    let place = server.sh("printf %s $TOOLGATE_SKILLS");
    let has_own_root =
        ["sandbox", "docker", "podman", "k8s"].contains(&runtime.split(':').next().unwrap());
    assert_eq!(place == "/skills", has_own_root, "{place}");
    assert_contains!(
        instructions(&server),
        format!("read {place}/NAME/SKILL.md and follow it:\\n- pdf: Fills in forms")
    );
    assert_contains!(server.read(&format!("{place}/pdf/SKILL.md")), "The body.");
    assert_eq!(
        server.sh(&format!("{place}/pdf/scripts/fill; {place}/pdf/linked")),
        "filled\nfilled\n"
    );

    let changed = server.exec(&format!("touch mine; rm -f {place}/pdf/SKILL.md"));
    if has_own_root || runtime == "landlock" {
        assert_contains!(
            changed,
            if has_own_root { "Read-only file system" } else { "Permission denied" }
        );
    }
    assert_contains!(site.get("~/skills/pdf/SKILL.md"), "The body.");
    if has_own_root {
        let id = server.new_sandbox(json!({}));
        assert_contains!(server.exec_in(("x-sandbox", &id), "/skills/pdf/linked"), "filled");
    }
    drop(server);
    assert!(has_own_root || !std::path::Path::new(&place).exists());
}

#[test]
fn a_skill_is_shown_on_this_machine() {
    for runtime in ["sandbox", "landlock", "host"] {
        a_skill_is_shown_with_its_scripts(&Site::new(), runtime);
    }
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_skill_is_shown_on_each_back_end() {
        for runtime in [
            "docker:localhost/busybox:1",
            "podman:localhost/busybox:1",
            "k8s:localhost/busybox:1",
            "docker-container:toolgate-test",
            "k8s-pod:default/toolgate-test",
            "ssh:testbox",
        ] {
            println!("{runtime}");
            a_skill_is_shown_with_its_scripts(&Site::with_backends(), runtime);
        }
    }

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_projects_skills_are_found_where_its_files_are() {
        let (site, attached) = (Site::with_backends(), "docker-container:toolgate-test");
        site.serve_on(attached, &[])
            .write(".agents/skills/far/SKILL.md", "---\ndescription: Is only there\n---\n");
        assert_contains!(instructions(&site.serve_on(attached, &[])), "- far: Is only there");
        put_skill(&site, ".agents/skills/near", "Is in the draft");
        assert_contains!(
            site.serve_on("k8s:localhost/busybox:1", &["--draft"]).read("/skills/near/SKILL.md"),
            "Is in the draft"
        );
    }
}

#[test]
fn skills_come_from_flags_the_config_and_the_project_in_that_order() {
    let site = Site::new();
    assert_eq!(
        site.serve(&[]).exec("ls -d /skills 2>/dev/null; echo $TOOLGATE_SKILLS"),
        "\n\n[exit code: 0]"
    );
    for (folder, description) in [
        ("~/flag/a", "of the flag"),
        ("~/many/a", "of the config"),
        ("~/many/b", "of the config"),
        ("~/single", "renamed"),
        (".agents/skills/b", "of the project"),
        (".agents/skills/c", "of the project"),
        (".claude/skills/d", "of Claude Code"),
    ] {
        put_skill(&site, folder, description);
    }
    site.sh("ln -s ../../.agents/skills/c .claude/skills/c; echo .claude > .gitignore");
    site.configure("{skills: {all: {path: '~/many'}, one: {path: '~/single'}}, agents: {few: {skills: ['one']}}}");
    assert_eq!(names(&site, &["--skill=~/flag/a/SKILL.md"]), json!(["a", "b", "one", "c", "d"]));
    assert_eq!(names(&site, &["--as=few"]), json!(["one", "b", "c", "d"]));

    let server = site.serve(&["--skill=~/flag"]);
    assert_contains!(server.banner, "skills    a, b, one, c, d");
    assert_eq!(
        server.sh("cd /skills; sed -sn 's/description: //p' a/* b/* c/*"),
        "of the flag\nof the config\nof the project\n"
    );
    assert_contains!(server.sh_fails("chmod +w /skills/c/SKILL.md"), "Read-only file system");
    site.configure("{agents: {few: {skills: ['one']}}}");
    assert_contains!(site.refusal(&[]), "agents.few.skills[0]: unknown skill");
}

#[test]
fn a_model_is_told_only_names_and_descriptions() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Part::Say("ok")]]));
    put_skill(&site, ".claude/skills/pdf", "Fills in forms");
    put_skill(&site, ".claude/skills/deploy", "Deploys\ndisable-model-invocation: true");
    site.put(
        ".agents/skills/notes/skill.json",
        r#"{"name": "notes", "description": "Keeps notes"}"#,
    );
    site.put(".agents/skills/notes/README.md", "The body.");
    let mut client =
        McpClient::start(site.toolgate(&["mcp", "--tools=all"]), "2026-07-28", json!({}));
    let over_mcp = client.ask("server/discover", json!({}))["result"]["instructions"].to_string();
    let server = site.serve(&[&model.flag()]);
    Conversation::begin(&server, json!({})).send("hello");
    crate::harness::eventually("the model is asked", || model.count() == 1);
    for told in [over_mcp, model.request(0).to_string()] {
        assert_contains!(
            told,
            "\\n- notes: Keeps notes (read /skills/notes/README.md)\\n- pdf: Fills in forms"
        );
        assert!(!told.contains("The body") && !told.contains("Deploys"), "{told}");
    }
    assert_contains!(server.read("/skills/deploy/SKILL.md"), "Deploys");
}

#[test]
fn a_malformed_skill_is_named_with_its_line() {
    let site = Site::new();
    put_skill(&site, ".agents/skills/good", "Works");
    site.put(".agents/skills/bad/SKILL.md", "---\nname: bad\ndescription: [a, b]\n---\n");
    let warnings = stderr(&site.toolgate(&["run", "--", "ls", "/skills/good"]).output().unwrap());
    assert_contains!(warnings, "a skill is left out: ");
    assert_contains!(warnings, "/.agents/skills/bad/SKILL.md:3: description: invalid type");
    assert_contains!(site.refusal(&["--skill=.agents/skills/bad"]), "bad/SKILL.md:3: ");
    site.put("~/json/skill.json", "{\n\"name\": \"x\",\n\"description\" 1}");
    assert_contains!(site.refusal(&["--skill=~/json"]), "json/skill.json:3: expected `:`");
    assert_contains!(site.refusal(&["--skill=~/missing"]), "cannot read the skill");
    site.put("~/empty/file", "");
    assert_contains!(site.refusal(&["--skill=~/empty"]), "there is no skill at");
}

#[test]
fn a_beige_skill_needs_what_it_requires() {
    let site = Site::new();
    for (name, requires) in [("a", json!({"tools": ["git"]})), ("b", json!({"skills": ["a"]}))] {
        site.put(
            &format!("~/{name}/skill.json"),
            json!({"name": name, "description": "d", "requires": requires}).to_string(),
        );
        site.put(&format!("~/{name}/README.md"), "");
    }
    site.configure("{skills: {a: {path: '~/a'}, b: {path: '~/b'}}}");
    assert_eq!(names(&site, &["--tools=all,git"]), json!(["a", "b"]));
    assert_eq!(names(&site, &["--tools=all"]), json!([]));
    assert_contains!(
        site.says(&["explain"]),
        "the skill b requires the skill a, which this agent does not have, and is left out"
    );
    assert_contains!(site.refusal(&["--skill=~/a"]), "the skill a requires the tool git");
}

#[test]
fn a_skill_brings_in_no_file_that_the_agent_could_not_read() {
    let site = Site::new();
    let private = put_skill(&site, "~/private", "Is the user's");
    assert_eq!(names(&site, &["--skill", &private]), json!(["private"]));

    site.sh(&format!(
        "mkdir -p .agents/skills; ln -s {private} .agents/skills/linked; ln -s {private} own"
    ));
    put_skill(&site, ".agents/skills/keys", "Has a hidden file");
    site.put(".agents/skills/keys/key.pem", "hidden");
    assert_eq!(site.serve(&["--hide=*.pem"]).sh("cd /skills; find . -type f"), "./keys/SKILL.md\n");
    assert_contains!(site.refusal(&["--skill=own"]), "there is no skill at");

    let stranger = put_skill(&site, "~/stranger", "Wants a key");
    site.sh("ln -s ~/.gitconfig ~/stranger/key");
    assert_contains!(
        site.refusal(&["--skill", &stranger]),
        "key is a link that leads out of the skill"
    );
    site.configure("{permissions: [{access: 'read', action: 'ask'}]}");
    assert_eq!(names(&site, &[]), json!([]));
}

#[test]
fn a_link_from_a_folder_of_skills_into_the_workspace_is_followed_only_inside() {
    let site = Site::new();
    put_skill(&site, "own", "Is in the project");
    put_skill(&site, "~/private", "Is out of reach");
    site.put("own/key.pem", "private");
    site.sh("mkdir ~/skills; ln -s $PWD/own ~/skills/own; ln -s ~/private turned; ln -s $PWD/turned ~/skills/turned");
    let serve = |more: &[&str]| site.serve(&[&["--skill=~/skills"], more].concat());
    assert_eq!(
        serve(&[]).sh("ls /skills /skills/own"),
        "/skills:\nown\n\n/skills/own:\nSKILL.md\nkey.pem\n"
    );
    assert_eq!(serve(&["--hide=*.pem"]).sh("ls /skills/own"), "SKILL.md\n");
}

#[test]
fn a_projects_skills_cannot_make_start_up_costly() {
    let site = Site::new();
    let levels: String = (0..9)
        .map(|at| format!("l{}: &l{} [{}]\n", at + 1, at + 1, format!("*l{at},").repeat(10)))
        .collect();
    site.put(
        ".agents/skills/aliases/SKILL.md",
        format!("---\ndescription: Grows\nl0: &l0 text\n{levels}requires: *l9\n---\n"),
    );
    put_skill(&site, "faulty", "Leads out");
    site.sh("ln -s /etc/passwd faulty/out; for n in $(seq 10 20); do ln -s ../../faulty .agents/skills/z$n; done");
    let server = site.serve(&[]);
    assert_eq!(server.sh("ls /skills"), "aliases\n");
    assert_contains!(
        server.stop(rustix::process::Signal::TERM).1,
        "z20: 10 skills before it could not be read"
    );
}
