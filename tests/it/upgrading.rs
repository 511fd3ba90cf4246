//! What the first release has stored opens whole.

use serde_json::json;

use crate::chat::scripted::{Model, Part::Say, call};
use crate::harness::Site;

#[test]
#[ignore = "needs .ci/long"]
fn its_log_copies_conversations_and_home_open() {
    let (site, released) =
        (Site::with_repository(), std::env::var("TOOLGATE_RELEASED").expect("see .ci/long"));
    let write = call("write", json!({"path": "by-model", "content": "written\n"}));
    let model = Model::with(vec![vec![write], vec![Say("Written.")], vec![Say("Still here.")]]);
    let flag = model.flag();
    site.put("precious", "only copy\n");
    site.sh(&format!("{released} run -- sh -c 'echo note > ~/note; rm precious'"));
    site.sh(&format!("{released} chat --tools=write --yes {flag} -p 'Write it'"));
    let ids = |log: &str| {
        Vec::from_iter(
            log.lines()
                .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].take()),
        )
    };
    let logged = ids(&site.sh(&format!("{released} log --json")));
    assert_eq!(logged.len(), 2);

    assert_eq!(ids(&site.says(&["log", "--json"])), logged);
    assert_contains!(site.says(&["show", logged[1].as_str().unwrap()]), "+written");
    site.says(&["undo", logged[0].as_str().unwrap()]);
    assert_eq!(site.get("precious"), "only copy\n");
    assert_eq!(site.says(&["run", "--", "sh", "-c", "cat ~/note"]), "note\n");
    assert_eq!(
        site.says(&["chat", "--tools=write", &flag, "--resume", "-p", "Go on"]),
        "Still here.\n"
    );
    for earlier in ["Write it", "by-model", "Written."] {
        assert_contains!(model.request(2).to_string(), earlier);
    }
}
