//! WebSocket, HTTP/2 and gRPC to a host that has a secret, with real clients and servers.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use super::with_names;
use crate::harness::{Server, Site, Website, source_root};

const SECRET: &str = "real-token-0123456789";

/// One of the servers in `peers.py`, which answer with the token that they got, and say whether it is the real one.
struct Peer {
    process: Child,
    port: String,
}

impl Peer {
    fn start(site: &Site, kind: &str) -> Self {
        let made = rcgen::generate_simple_self_signed(["api.test".into()]).unwrap();
        site.put("~/cert.pem", made.cert.pem());
        site.put("~/key.pem", made.signing_key.serialize_pem());
        std::fs::copy(source_root().join("tests/it/network/peers.py"), site.path("peers.py"))
            .unwrap();
        let mut command = site.program("python3");
        let mut process =
            command.args(["peers.py", kind, SECRET]).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, port }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn serve(site: &Site) -> Server {
    let mut command = with_names(site, "api.test", &["--secret=TOKEN@api.test"]);
    command.env("TOKEN", SECRET).env("SSL_CERT_FILE", site.path("~/cert.pem"));
    Server::start(site, command)
}

/// The start of a command that has no proxy variables, and of one that has.
const BOTH_WAYS: [&str; 2] =
    ["env -u https_proxy -u HTTPS_PROXY -u http_proxy -u HTTP_PROXY", "env"];

#[test]
#[ignore = "needs Python's websockets"]
fn a_websocket_gets_the_secret_and_never_gives_it_back() {
    let site = Site::new();
    let (peer, server) = (Peer::start(&site, "websocket-server"), serve(&site));
    let client = format!("python3 peers.py websocket-client {}", peer.port);
    let placeholder = server.sh("printf %s $TOKEN");
    for start in BOTH_WAYS {
        assert_eq!(
            server.sh(&format!("{start} {client}")),
            format!("real {placeholder}\n{placeholder}\n1000000\n")
        );
    }
    assert_has!(site.last_call()["params"], {"method": "WEBSOCKET", "path": "/chat"});

    for (methods, expected) in
        [("'GET'", "WEBSOCKET /chat is not allowed there"), ("'WEBSOCKET'", "real ")]
    {
        site.configure(format!(
            "{{network: {{allow: [{{host: 'api.test', methods: [{methods}]}}]}}}}"
        ));
        assert_contains!(serve(&site).exec(&client), expected);
    }
}

#[test]
#[ignore = "needs Python's grpcio"]
fn grpc_streams_in_both_directions_and_keeps_its_trailers() {
    let site = Site::new();
    let (peer, server) = (Peer::start(&site, "grpc-server"), serve(&site));
    let (placeholder, stars) = (server.sh("printf %s $TOKEN"), "*".repeat(SECRET.len()));
    for start in BOTH_WAYS {
        let output = server.sh(&format!("{start} python3 peers.py grpc-client {}", peer.port));
        assert_eq!(output, format!("real {stars} one\nreal {stars} two\n{placeholder}\n"));
    }
}

#[test]
#[ignore = "needs curl and Java"]
fn an_http2_client_reaches_an_http1_server_and_the_jvm_trusts_the_run() {
    let (site, website) = (Site::new(), Website::secure());
    let url = format!("https://localhost:{}/echo", website.port);
    let mut command = site.serve_command(&[&format!("--secret=TOKEN@localhost:{}", website.port)]);
    command.env("TOKEN", SECRET).env("SSL_CERT_FILE", site.put("~/cert.pem", &website.certificate));
    let server = Server::start(&site, command);
    let echoed = server.sh(&format!(
        "curl -sS --http2 -Z -w ' version %{{http_version}}' -H \"A: $TOKEN\" '{url}[1-40]'"
    ));
    assert_eq!(
        (echoed.matches("version 2").count(), website.requests().matches(SECRET).count()),
        (40, 40)
    );
    assert_lacks!(echoed, SECRET);

    site.put("Get.java", r#"import java.net.http.*; class Get { public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(java.net.URI.create(args[0])).header("A", System.getenv("TOKEN")).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body()); } }"#);
    assert_contains!(server.sh(&format!("java Get.java {url}")), "A: toolgate_secret_");
    assert_contains!(website.requests(), SECRET);
}
