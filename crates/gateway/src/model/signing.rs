//! How the user signs git objects, and which payloads count as one.

/// From the user's own git config. A repository's config could be an agent's, so it names no key and no program.
#[derive(Clone, Default)]
pub(crate) struct Signing {
    /// Git's `gpg.format`: `openpgp`, `x509` or `ssh`.
    pub(crate) format: String,
    pub(crate) program: String,
    pub(crate) key: Option<String>,
    /// Whether the repository names another key, for which `key` must not stand in.
    pub(crate) has_other_key: bool,
    pub(crate) signs_commits: bool,
    pub(crate) signs_tags: bool,
}

const HASH_SIZES: [usize; 2] = [40, 64];

/// `commit` or `tag`, if `payload` has exactly the headers that git gives such an object. So a signature of it
/// cannot pass for one of a login, a release file or a push certificate.
pub(crate) fn kind_of(payload: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(payload);
    let headers = text.split_once("\n\n")?.0.split('\n');
    // A header that spans lines, such as a merged tag, goes on after a space.
    let mut headers = headers
        .filter(|line| !line.starts_with(' '))
        .map(|line| line.split_once(' ').unwrap_or_default())
        .peekable();
    let mut take = |name, is_valid: fn(&str) -> bool| {
        headers.next_if(|(own, value)| *own == name && is_valid(value)).is_some()
    };
    let is_hash = |text: &str| {
        HASH_SIZES.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_person = |text: &str| {
        text.rsplit_once("> ").is_some_and(|(who, when)| {
            who.contains('<') && when.chars().all(|c| c.is_ascii_digit() || " +-".contains(c))
        })
    };
    let kind = if text.starts_with("tree ") && take("tree", is_hash) {
        while take("parent", is_hash) {}
        let has_people = take("author", is_person) && take("committer", is_person);
        while take("encoding", |_| true) || take("mergetag", |_| true) {}
        has_people.then_some("commit")
    } else {
        let is_tag = text.starts_with("object ")
            && take("object", is_hash)
            && take("type", |_| true)
            && take("tag", |_| true)
            && take("tagger", is_person);
        is_tag.then_some("tag")
    };
    kind.filter(|_| headers.next().is_none())
}

#[test]
fn only_a_commit_or_a_tag_is_a_git_object() {
    let (hash, person) = ("0".repeat(40), "A <a@example.com> 1700000000 +0100");
    let commit =
        format!("tree {hash}\nparent {hash}\nauthor {person}\ncommitter {person}\n\ntext\n");
    let tag = format!("object {hash}\ntype commit\ntag v1\ntagger {person}\n\ntext\n");
    let merge =
        commit.replace("\n\n", &format!("\nmergetag {}\n\n", tag.trim().replace('\n', "\n ")));
    assert_eq!(
        [&commit, &merge, &tag].map(|text| kind_of(text.as_bytes())),
        ["commit", "commit", "tag"].map(Some)
    );
    for other in [
        "certificate version 0.1\npusher A\n\n".into(),
        format!(" text\n{commit}"),
        commit.replace("tree 0", "tree x"),
        commit.replace("committer", "Origin:"),
        commit.replace("\n\n", "\nSHA256: 0\n\n"),
        commit.replace("\n\n", "\n"),
        tag.replace("+0100", "pay me"),
    ] {
        assert_eq!(kind_of(other.as_bytes()), None, "{other}");
    }
}
