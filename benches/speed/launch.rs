//! What `toolgate launch` adds to a client's start and to each of its steps. The client is a script, so that its own time
//! hides nothing.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::harness::{Site, read_body, read_head, stdout};
use crate::race::Target::PlusMs;
use crate::race::{ms, race, succeed};
use crate::report::{row, verdict};

const CONFIG: &str = "{profiles: {own: {program: 'python3', files: {'.own': {}},
    keys: [{variable: 'OWN_KEY', url: 'https://model.test', urlVariable: 'OWN_URL'}]}}}";

/// Prints the median time of a turn in milliseconds: a request to the model, and then an edit.
const TURNS: &str = "import http.client, os, statistics, time
model = http.client.HTTPConnection(os.environ['OWN_URL'].removeprefix('http://'))
def turn(number):
    start = time.perf_counter()
    model.request('POST', '/v1/messages', b'x' * 100_000, {'x-api-key': os.environ['OWN_KEY']})
    model.getresponse().read()
    with open('edited', 'w') as file:
        file.write(str(number))
    return 1000 * (time.perf_counter() - start)
print(statistics.median(map(turn, range(300))))";

const REPLY: &str =
    r#"{"content": [{"type": "tool_use", "name": "Write", "input": {"file_path": "edited"}}]}"#;

pub(crate) fn all() {
    let (site, url) = (Site::with_repository(), model());
    site.configure(CONFIG);
    site.sh("mkdir ~/.own; for n in $(seq 50); do seq 1000 > ~/.own/$n; done; for n in $(seq 1000); do echo $n > $n; done");
    let command = |is_inside, script: &str| {
        let mut command = if is_inside {
            site.toolgate(&["launch", "own", "--"])
        } else {
            site.program("python3")
        };
        command
            .args(["-c", script])
            .env("PATH", "/usr/bin:/bin")
            .env("OWN_KEY", "dummy-key")
            .env("OWN_URL", &url)
            .stderr(Stdio::null());
        command
    };
    race("A client's start and exit", 50, || succeed(&mut command(true, "")))
        .against("on the host", PlusMs(100.0), || succeed(&mut command(false, "")))
        .run();
    let [ours, theirs] = [true, false].map(|is_inside| {
        stdout(&command(is_inside, TURNS).output().unwrap()).trim().parse::<f64>().unwrap()
    });
    let gap = format!("+{}", ms(ours - theirs));
    row([
        "A step that edits one file",
        &ms(ours),
        "on the host",
        &ms(theirs),
        &gap,
        &verdict("≤ +10 ms", ours - theirs <= 10.0),
    ]);
}

/// Starts a model that answers at once, and returns its URL.
fn model() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{REPLY}", REPLY.len());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            while let Some(head) =
                read_head(&mut reader).ok().filter(|head| head.starts_with("POST"))
            {
                let _ = read_body(&mut reader, &head.to_lowercase())
                    .and_then(|_| (&socket).write_all(reply.as_bytes()));
            }
        }
    });
    url
}
