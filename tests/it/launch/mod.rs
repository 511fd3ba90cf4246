//! `toolgate launch`. `clients` has the real clients, and the other modules use a shell script as the client.

mod clients;
mod profiles;
mod recording;
mod steps;
mod terminal;

use std::process::Command;

use crate::chat::scripted::Model;
use crate::harness::Site;

const KEY: &str = "dummy-key-0123456789";

/// With `ask [JSON]`, a client asks the model for a turn.
const ASK: &str = r#"ask() {
  body=${1:-null} port=${OWN_URL##*:}
  request="POST /v1/messages HTTP/1.1\r\nHost: model\r\nX-Api-Key: $OWN_KEY\r\nContent-Length: ${#body}\r\nConnection: close\r\n\r\n$body"
  if command -v bash; then bash -c 'exec 3<> /dev/tcp/127.0.0.1/$0; printf "$1" >&3; cat <&3' $port "$request"
  else printf "$request" | nc 127.0.0.1 $port; fi
} > /dev/null"#;

/// Sets up the profile `own`, whose client is a shell. `more` has further settings of that profile.
pub(crate) fn with_own_client(site: Site, more: &str) -> Site {
    site.configure(format!(
        "{{profiles: {{own: {{program: 'sh', args: ['-ec'], {more}
            keys: [{{variable: 'OWN_KEY', url: 'https://model.test', urlVariable: 'OWN_URL'}}]}}}}}}"
    ));
    site
}

pub(crate) fn launch(site: &Site, model: &Model, flags: &[&str], script: &str) -> Command {
    let mut command =
        site.toolgate(&[&["launch", "own"], flags, &["--", &format!("{ASK}\n{script}")]].concat());
    command.env("OWN_KEY", KEY).env("OWN_URL", &model.url);
    command
}

/// Returns the stdout and the stderr.
#[track_caller]
pub(crate) fn succeed(mut command: Command) -> (String, String) {
    let ran = command.output().unwrap();
    let (out, err) = (crate::harness::stdout(&ran), crate::harness::stderr(&ran));
    assert!(ran.status.success(), "{}: {out}{err}", ran.status);
    (out, err)
}
