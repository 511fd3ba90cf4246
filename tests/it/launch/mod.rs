//! `toolgate launch`. `clients` has the real clients, and the other modules use a shell script as the client.

mod clients;
mod profiles;
mod steps;
mod terminal;

use std::process::Command;

use crate::chat::scripted::Model;
use crate::harness::Site;

const KEY: &str = "dummy-key-0123456789";

/// A client can ask the model for a turn with `ask`.
const ASK: &str = r#"ask() { perl -MIO::Socket::INET -e '
  $to = IO::Socket::INET->new($ENV{OWN_URL} =~ s{http://}{}r);
  print $to "POST /v1/messages HTTP/1.1\r\nHost: model\r\nX-Api-Key: $ENV{OWN_KEY}\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}";
  @reply = <$to>'; }"#;

/// Sets up the profile `own`, whose client is a shell. `more` has further settings of that profile.
fn with_own_client(site: Site, more: &str) -> Site {
    site.configure(format!(
        "{{profiles: {{own: {{program: 'sh', args: ['-ec'], {more}
            keys: [{{variable: 'OWN_KEY', url: 'https://model.test', urlVariable: 'OWN_URL'}}]}}}}}}"
    ));
    site
}

fn launch(site: &Site, model: &Model, flags: &[&str], script: &str) -> Command {
    let mut command =
        site.toolgate(&[&["launch", "own"], flags, &["--", &format!("{ASK}\n{script}")]].concat());
    command.env("OWN_KEY", KEY).env("OWN_URL", &model.url);
    command
}

/// Returns the stdout and the stderr.
#[track_caller]
fn succeed(mut command: Command) -> (String, String) {
    let ran = command.output().unwrap();
    let (out, err) = (crate::harness::stdout(&ran), crate::harness::stderr(&ran));
    assert!(ran.status.success(), "{}: {out}{err}", ran.status);
    (out, err)
}
