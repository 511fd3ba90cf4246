//! Diffs to read, and patches to apply.

use serde_json::json;

use super::{last_id, tree};
use crate::harness::Site;

#[test]
fn show_has_a_coloured_diff_that_no_file_can_forge() {
    let site = Site::new();
    site.put("plain", "same\nold\n");
    site.put("wide", b"\xff\xfea\0\n\0");
    site.says(&[
        "run",
        "sh",
        "-c",
        r"printf 'same\nnew\033[2J\n' > plain; printf 'b\0\n\0' >> wide; printf '\0' > data",
    ]);
    let shown = site.says(&["show", &last_id(&site)]);
    assert_contains!(shown, "diff plain\n@@ -1,2 +1,2 @@\n same\n-old\n+new\\u001b[2J\n");
    assert_contains!(shown, "diff wide\n@@ -1 +1,2 @@\n a\n+b\n");
    assert_contains!(shown, "diff data (binary: 0 bytes became 1)\n");
    assert_contains!(
        site.says(&["show", "--color=always", &last_id(&site)]),
        "\x1b[31m-old\x1b[0m\n"
    );
}

#[test]
fn a_sandboxs_diff_applies_with_git() {
    let site = Site::new();
    site.configure("{undo: {maxFileSize: '3m'}}");
    site.sh(r#"seq 100 > text; printf 'a\r\nb\rc' > crlf; head -c 999 /dev/urandom > binary; echo 1 | tee gone tool becomes-link becomes-folder
        : > empty; ln -s text link; tar -cf ~/seed.tar ."#);
    let server = site.serve(&["--workspace=none"]);
    let id = server.new_sandbox(json!({}));
    let (route, sandbox) = (|end: &str| format!("/sandboxes/{id}/{end}"), ("x-sandbox", &*id));
    server.send("PUT", &route("files"), &[], std::fs::read(site.path("~/seed.tar")).unwrap());
    assert_eq!(server.get(&route("diff"), &[]).body, "");

    let work = r#"git init -q; sed -i 's/^5$/five/; $d' text; printf 'd' >> crlf; head -c 1500000 /dev/urandom >> binary; rm gone empty becomes-*
        chmod +x tool; ln -sfn crlf link; ln -s text becomes-link; mkdir becomes-folder; : > becomes-folder/empty
        echo 1 > 'größe "x"'; printf '\374\n' > 'a b'"#;
    assert_contains!(server.exec_in(sandbox, work), "exit code: 0");
    site.put("~/patch", server.get(&route("diff"), &[]).body);
    site.put("~/result.tar", server.get(&route("files"), &[]).bytes);
    site.sh("git apply ~/patch; mkdir ~/result; tar -C ~/result --exclude=.git -xf ~/result.tar");
    assert!(tree(&site.workspace) == tree(&site.path("~/result")));

    server.exec_in(sandbox, "head -c 4000000 /dev/zero > huge");
    assert_contains!(server.get(&route("diff"), &[]).error(409), "would lack huge (too large)");
}
