//! What rules and the journal cost.

use serde_json::json;

use crate::harness::Site;
use crate::race::Target::{PlusMs, Times};
use crate::race::{race, succeed};

const CALLS: u32 = 1_000_000;
const RULES: &str = "{permissions: [
    {access: 'execute', action: 'ask'}, {tool: 'write', action: 'deny'}, {access: 'read', action: 'allow'},
]}";

pub(crate) fn all() {
    let (small, large) = (Site::new(), Site::new());
    for site in [&small, &large] {
        site.configure(RULES);
        let server = site.serve(&[]);
        (0..100).for_each(|_| drop(server.call("get_datetime", json!({}))));
    }
    lengthen_history(&large);
    let [mut ours, mut theirs] = [&large, &small].map(|site| {
        assert_eq!(site.log(&["--since=1h"]).len(), 100);
        site.toolgate(&["log", "--since=1h"])
    });
    race("`log --since`: 100 of a million calls", 200, || succeed(&mut ours))
        .against("100 of 100", Times(1.5), || succeed(&mut theirs))
        .run();

    // There is no way to turn them off, so the peer is a request that has neither.
    for (site, work) in [(&small, "A call that does no work"), (&large, "The same after a million")]
    {
        let server = site.serve(&[]);
        race(work, 30, || drop(server.call("get_datetime", json!({}))))
            .in_runs_of(1000)
            .against("`GET /health`", PlusMs(0.15), || drop(server.get("/health", &[])))
            .in_runs_of(1000)
            .run();
    }
}

/// Copies the first call, one a second, into the weeks before the real ones.
fn lengthen_history(site: &Site) {
    let path = site.path("~/.local/state/toolgate/journal/journal.db");
    let same =
        "workspace, writer, caller, tool, runtime, cwd, decision, decided_by, status, params";
    let sql = format!(
        "UPDATE calls SET seq = seq + {CALLS};
        WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {CALLS})
        INSERT INTO calls (seq, id, time_us, {same})
        SELECT n, id - (age << 11), time_us - age, {same}
        FROM (SELECT n, ({CALLS} + 7200 - n) * 1000003 AS age FROM counter), (SELECT * FROM calls LIMIT 1)"
    );
    rusqlite::Connection::open(path).unwrap().execute_batch(&sql).unwrap();
}
