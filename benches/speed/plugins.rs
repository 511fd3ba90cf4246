//! What commands and plugin calls add to the programs that they run.

use crate::harness::Site;
use crate::peers::command;
use crate::race::Target::{PlusMs, Times};
use crate::race::{race, succeed};

const CALLS: u32 = 200;

pub(crate) fn all() {
    let site = Site::with_repository();
    let (server, mut bash) = (site.serve(&[]), command(&site, "/bin/bash -c true"));
    race("`exec true;`, which needs bash", 2000, || drop(server.sh("true;")))
        .against("`bash -c true`", Times(1.5), || succeed(&mut bash))
        .run();
    measure(&Site::new(), "sandbox", "200 plugin calls");
    measure(&Site::with_backends(), "docker:localhost/debian:12", "The same in Docker");
}

/// Both sides run the same script from a loop in bash: one as a plugin, the other directly.
fn measure(site: &Site, runtime: &str, work: &str) {
    site.put("~/idle/plugin.json", "{name: 'idle', tools: {idle: {run: ['./handler']}}}");
    let handler = site.put("~/idle/handler", "#!/bin/sh\necho done\n");
    site.sh(&format!("chmod +x {handler}; $TOOLGATE plugins install ~/idle"));
    let server = site.serve_on(runtime, &["--tools=idle"]);
    let script =
        |program: &str| format!("for n in $(seq {CALLS}); do {program}; done | grep -c done");
    let (direct, count) = (format!("bash -c '{}'", script(&handler)), format!("{CALLS}\n"));
    race(work, 9, || assert_eq!(server.sh(&script("idle")), count))
        .against("their handler alone", PlusMs(3.0 * f64::from(CALLS)), || {
            assert_eq!(site.sh(&direct), count)
        })
        .run();
}
